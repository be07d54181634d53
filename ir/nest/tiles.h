#pragma once

#include "ir/nest/builder.h"

// Sizes tiles for the statements that use them, and sends those statements' accesses there.
namespace lanewise::ir {

using Buffers = std::vector<Buffer>;

bool reads_any(const Stmt& s, const Buffers& tensors);

/// What a loop body does with some tensors.
struct Usage {
  std::vector<Exprs> accesses;
  ExprSet inner_loops;  // that are not bound
  bool has_thread_loop = false;
  bool by_whole_block = false;  // a Copy reads them, or a wave or a warpgroup together
  ExprSet left_out;             // reads that get another tile
};

Usage usage_of(const Buffers& tensors, const Stmt& body);
/// Keeps the reads that move together with the first. The rest, such as the other side of A times its
/// transpose, would only stretch its box.
void keep_first_cluster(const NestBuilder& builder, const Cache& cache, Usage& usage);

struct TileRequest {
  Buffers tensors;  // of one shape, and kept side by side
  Buffers origins;  // the names and layouts of their tiles
  std::optional<Space> space;
  std::vector<int> order;
  std::optional<size_t> whole_dimension;
  bool aligned = false;
  bool slides = false;
  Scope scope = Scope::thread;  // that shares the tiles out, if they are local
};

/// Tiles for some tensors, sized for a body.
class Tiles {
 public:
  Tiles(const NestBuilder& builder, TileRequest request, Usage usage);

  [[nodiscard]] const Buffers& buffers() const { return buffers_; }
  Footprint& footprint() { return footprint_; }
  /// Puts the tensor's dimensions in the tile's order.
  [[nodiscard]] Exprs arrange(const Exprs& list) const;
  /// `body`, with its accesses to the tensors sent to the tiles.
  [[nodiscard]] Stmt serve(const Stmt& body) const;

 private:
  void measure(const NestBuilder& builder, const Usage& usage);

  TileRequest request_;
  Substitution same_threads_;
  ExprSet left_out_;
  Space space_ = local;
  Footprint footprint_;
  Buffers buffers_;
};

/// `body`, with its accesses to `tensor` sent to a tile. Also gives the tile's region.
std::pair<Stmt, Destination> keep_in_tile(NestBuilder& builder, const Buffer& tensor, Space space,
                                          const Stmt& body, std::optional<size_t> whole_dimension = {});

}  // namespace lanewise::ir
