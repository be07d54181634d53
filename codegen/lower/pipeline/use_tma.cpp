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
  TmaChoice(Launch& launch, const Nest& nest, const StorageMap& tensors, const Machine& machine,
            std::vector<Buffer>& rings)
      : launch_(launch), nest_(nest), tensors_(tensors), machine_(machine), rings_(rings) {}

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

  /// The part of the stores that one warpgroup has filled, if each fills its own run of the tile's rows.
  [[nodiscard]] std::optional<std::vector<TmaCopy>> own_rows(std::vector<TmaCopy> stores) const {
    const Buffer tile = stores[0].tile->buffer;
    const auto groups = std::ranges::find(nest_.bound, warpgroup, &BoundLoop::axis);
    const std::vector<int64_t> box = stores[0].box;
    const size_t d = std::ranges::find_if(box, [](int64_t side) { return side > 1; }) - box.begin();
    if (groups == nest_.bound.end() || d + 1 >= box.size() || box[d] % (8 * nest_.block[2]) != 0)
      return std::nullopt;
    const int64_t rows = box[d] / nest_.block[2];
    const Expr own = nest_.block[2] > 1 ? groups->var : Expr(0);
    bool is_own = own->range.high + 1 == nest_.block[2];
    rewrite_accesses(launch_.body, [&](Access access, bool is_write) {
      is_own &= access.buffer != tile || !is_write || access.indices[d] / rows == own;
      return access;
    });
    for (TmaCopy& store : stores) {
      Exprs corner(store.tile->indices().begin(), store.tile->indices().end());
      corner[d] = nest_.thread_ids[2] * rows;
      store.tile = load(tile, corner);
      store.origin[d] = store.origin[d] + corner[d];
      store.box[d] = rows;
    }
    return is_own ? std::optional(stores) : std::nullopt;
  }

  /// Results that were written to a shared tile leave it while the next ones are computed. A warpgroup that
  /// sends its own rows need not wait for the others.
  void replace_stores() {
    const Expr leads_group = eq(nest_.thread_ids[0] + nest_.thread_ids[1], 0);
    const auto by_issuer = [&](bool is_own, const Stmt& s) {
      return branch(is_own ? leads_group : leads_group && eq(nest_.thread_ids[2], 0), s);
    };
    const Stmt meet = make(Barrier{.own_warpgroup = true});
    std::vector<std::pair<Buffer, bool>> tiles;
    launch_.body = rewrite_stmts(launch_.body, [&](const Stmt& s) {
      const auto* copy = as<Copy>(s);
      if (copy == nullptr || copy->element.buffer->space != Space::global) return s;
      const TmaCopies stores = as_tma_copies(*copy, nest_, tensors_);
      if (stores.panels.empty()) {
        note(copy->element.buffer, stores);
        return s;
      }
      const auto own = own_rows(stores.panels);
      const std::pair tile(stores.panels[0].tile->buffer, own.has_value());
      if (std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
      return block(
          {own ? meet : block({}), by_issuer(own.has_value(), block_of(own.value_or(stores.panels)))});
    });
    for (const auto& [tile, is_own] : tiles) {
      const Stmt wait = by_issuer(is_own, make(TmaStoreWait{load(tile, Exprs(tile->shape.size(), 0))}));
      launch_.body = block({before_writes(launch_.body, tile, is_own ? block({wait, meet}) : wait), wait});
      const Buffer swizzled = swizzle(tile);
      if (is_own) rings_.push_back(swizzled);
    }
  }

  Buffer swizzle(const Buffer& tile) {
    if (tile->wanted.kind == LayoutChoice::Kind::tma_swizzled) return tile;
    Buffer swizzled = with_tma_swizzle(tile);
    launch_.body = replace_tile(launch_.body, tile, swizzled);
    return swizzled;
  }

  Launch& launch_;
  const Nest& nest_;
  const StorageMap& tensors_;
  const Machine& machine_;
  std::vector<Buffer>& rings_;
  std::vector<Fill> fills_;
};

}  // namespace

std::optional<ProducerWarpgroup> use_tma(Launch& launch, const Nest& nest, const StorageMap& tensors,
                                         const Machine& machine, std::vector<Buffer>& rings) {
  // A block of one wave cannot start cp.async fast enough for memory.
  const bool is_lone_wave = nest.block[1] * nest.block[2] == 1 && contains<MatrixMultiply>(launch.body);
  if (!machine.has_tma || !(contains<WgmmaSync>(launch.body) || is_lone_wave)) return std::nullopt;
  return TmaChoice(launch, nest, tensors, machine, rings).run();
}

}  // namespace lanewise::codegen
