// Decides which Copies TMA does. The pipeliner then gives its loads their rings and mbarriers.
#include <algorithm>

#include "codegen/analysis/bound_loops.h"
#include "codegen/lower/pipeline/tma_copies.h"
#include "ir/nest/matrix_tiles.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

Stmt block_of(const std::vector<TmaCopy>& copies) {
  Stmts code;
  for (const TmaCopy& copy : copies) code.push_back(make(copy));
  return block(code);
}

/// The Copy that fills a tile, and what decides whether it runs.
struct Fill {
  Stmt produce;
  Exprs control;  // the extents and conditions around it
  bool is_pipelined = false;
  TmaCopies copies;

  [[nodiscard]] const Copy& copy() const { return *as<Copy>(as<Produce>(produce)->body); }
  [[nodiscard]] const Buffer& tile() const { return copy().element.buffer; }
  [[nodiscard]] bool is_by_tma() const { return !copies.panels.empty(); }
};

void collect_fills(const Stmt& s, Exprs control, int buffers, std::vector<Fill>& fills) {
  const auto* produce = as<Produce>(s);
  if (produce != nullptr && as<Copy>(produce->body) != nullptr)
    return fills.push_back({s, control, buffers > 1});
  const auto* loop = as<For>(s);
  if (loop != nullptr ? loop->kind != LoopKind::bound : as<If>(s) != nullptr)
    control.push_back(operands_of(s)[0]);
  for (const Stmt& child : children_of(s))
    collect_fills(child, control,
                  loop != nullptr           ? loop->buffers
                  : as<Block>(s) != nullptr ? buffers
                                            : 1,
                  fills);
}

/// `wait` goes as late as it can before the writes to `tile`.
Stmt before_writes(const Stmt& s, const Buffer& tile, const Stmt& wait) {
  if (!writes_to(s, tile)) return s;
  if (!contains<MatrixMultiply>(s)) return block({wait, s});
  return map_children(s, [&](const Stmt& child) { return before_writes(child, tile, wait); });
}

class TmaChoice {
 public:
  TmaChoice(Launch& launch, const Nest& nest, const StorageMap& tensors, const Machine& machine)
      : launch_(launch), nest_(nest), tensors_(tensors), machine_(machine) {}

  std::optional<ProducerWarpgroup> run() {
    collect_fills(launch_.body, {}, 1, fills_);
    // Outside a pipeline, TMA takes only what wgmma reads, for which no thread need then wait at a barrier.
    std::erase_if(fills_, [](const Fill& fill) {
      return !fill.is_pipelined && fill.tile()->wanted.kind != LayoutChoice::Kind::tma_swizzled;
    });
    for (Fill& fill : fills_) fill.copies = copies_for(fill);
    const bool has_pipeline = std::ranges::any_of(fills_, &Fill::is_pipelined);
    const bool has_producer =
        std::ranges::any_of(fills_, [](const Fill& fill) { return fill.is_pipelined && fill.is_by_tma(); });
    for (const Fill& fill : fills_) {
      if (!has_pipeline)
        note(fill.tile(),
             {.obstacle = "no loop is pipelined", .advice = "pipeline the loop at which it is cached."});
      if (has_pipeline && !fill.is_by_tma()) note(fill.tile(), fill.copies);
    }
    if (!has_producer) return std::nullopt;
    const bool is_clustered = share_in_cluster();
    replace_fills();
    replace_stores();
    return ProducerWarpgroup{loop_variable("thread_z", nest_.block[2] + 1), is_clustered ? 2 : 1};
  }

 private:
  void note(const Buffer& buffer, const TmaCopies& refused, FallBack::Lost lost = FallBack::Lost::tma) {
    launch_.fall_backs.push_back({lost, buffer->tensor, refused.obstacle, refused.advice});
  }

  [[nodiscard]] TmaCopies copies_for(const Fill& fill) const {
    if (nest_.block[0] * nest_.block[1] * (nest_.block[2] + 1) > machine_.max_threads)
      return {.obstacle = "the block has no room for a producer warpgroup",
              .advice = "Bind fewer warpgroups."};
    if (!std::ranges::all_of(fill.control, [&](const Expr& e) { return is_uniform_in_block(e, nest_); })) {
      return {.obstacle = "a loop around it has an extent that a producer warpgroup cannot work out",
              .advice = "Take that extent from a tensor that is neither cached nor attached."};
    }
    return as_tma_copies(fill.copy(), nest_, tensors_);
  }

  /// Has a tile that both blocks of a cluster need loaded once. They must then take the same trips.
  bool share_in_cluster() {
    const auto blocks = std::ranges::find(nest_.bound, 2, &BoundLoop::persistent);
    if (blocks == nest_.bound.end()) return false;
    const Expr pair = loop_variable("pair", blocks->var->var->extent / 2);
    const auto is_common = [&](const Expr& e) {
      return substitute(e, {{blocks->var, pair * 2}}) == substitute(e, {{blocks->var, pair * 2 + 1}});
    };
    const bool has_pairs = is_multiple(blocks->var->var->extent, 2);
    bool is_clustered = false, may_be_intended = false;
    for (Fill& fill : fills_) {
      const bool keeps_step = !has_pairs || std::ranges::all_of(fill.control, is_common);
      may_be_intended |= !fill.is_by_tma() || !keeps_step;
      if (!has_pairs || !fill.is_by_tma() || !keeps_step ||
          !std::ranges::all_of(fill.copies.panels[0].origin, is_common))
        continue;
      fill.copies.panels = multicast(fill.copies.panels);
      is_clustered = true;
    }
    if (is_clustered) return true;
    if (!may_be_intended) {
      throw Refusal(
          "the two blocks of a cluster have no tile in common; fuse the loops over the rows and the columns "
          "of "
          "tiles, and make that loop persistent");
    }
    note(fills_[0].tile(),
         {.obstacle = "the two blocks of a cluster load no tile by TMA on the same trips",
          .advice = "Give persistent no cluster=."},
         FallBack::Lost::multicast);
    return false;
  }

  void replace_fills() {
    launch_.body = rewrite_stmts(launch_.body, [&](const Stmt& s) {
      const auto fill = std::ranges::find(fills_, s, &Fill::produce);
      return fill != fills_.end() && fill->is_by_tma()
                 ? make(Produce{{fill->tile()}, block_of(fill->copies.panels)})
                 : s;
    });
    for (const Fill& fill : fills_) {
      if (fill.is_by_tma()) swizzle(fill.tile());
    }
  }

  /// Results that were written to a shared tile leave it while the next ones are computed.
  void replace_stores() {
    const Expr is_issuer = eq(nest_.thread_ids[0] + nest_.thread_ids[1], 0) && eq(nest_.thread_ids[2], 0);
    Exprs corners;
    launch_.body = rewrite_stmts(launch_.body, [&](const Stmt& s) {
      const auto* copy = as<Copy>(s);
      if (copy == nullptr || copy->element.buffer->space != Space::global) return s;
      const TmaCopies stores = as_tma_copies(*copy, nest_, tensors_);
      if (stores.panels.empty()) {
        note(copy->element.buffer, stores);
        return s;
      }
      if (std::ranges::count(corners, stores.panels[0].tile) == 0) corners.push_back(stores.panels[0].tile);
      return branch(is_issuer, block_of(stores.panels));
    });
    for (const Expr& corner : corners) {
      const Stmt wait = branch(is_issuer, make(TmaStoreWait{corner}));
      launch_.body = block({before_writes(launch_.body, corner->buffer, wait), wait});
      swizzle(corner->buffer);
    }
  }

  void swizzle(const Buffer& tile) {
    if (tile->wanted.kind != LayoutChoice::Kind::tma_swizzled)
      launch_.body = replace_tile(launch_.body, tile, with_tma_swizzle(tile));
  }

  Launch& launch_;
  const Nest& nest_;
  const StorageMap& tensors_;
  const Machine& machine_;
  std::vector<Fill> fills_;
};

}  // namespace

std::optional<ProducerWarpgroup> use_tma(Launch& launch, const Nest& nest, const StorageMap& tensors,
                                         const Machine& machine) {
  if (!machine.has_tma || !contains<WgmmaSync>(launch.body)) return std::nullopt;
  return TmaChoice(launch, nest, tensors, machine).run();
}

}  // namespace lanewise::codegen
