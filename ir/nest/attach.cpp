// Fills the tiles of the stages and caches that are attached at a loop.
#include <fmt/format.h>

#include <algorithm>

#include "ir/nest/builder.h"
#include "ir/nest/serial.h"
#include "ir/nest/tiles.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

Stmt fill(const Buffer& tile, const Exprs& positions, const Exprs& slots, const Expr& value) {
  Exprs values = {value};
  extract_statements(values, boolean(false));  // a fill runs on padding too, so it prints nothing
  const Store element = {tile, slots, values[0]};
  return tile->space == shared ? make(Copy{positions, element}) : unrolled_loops(positions, make(element));
}

Stmt fill_cache(const NestBuilder& builder, const Cache& cache, const Tiles& tiles, const Region& region) {
  Expr value = load(cache.source, region.indices);
  if (const Stage* stage = builder.plan.evaluated_by(cache)) {
    value = select(in_bounds(cache.source, region.indices), element_of(*stage, region.indices),
                   zero(value->type));
  }
  return fill(tiles.buffers()[0], region.positions, tiles.arrange(region.slots), value);
}

/// `stage`, with its parallel loops dealt out to the threads that the launch already has.
Stage spread_over_block(const NestBuilder& builder, Stage stage) {
  std::vector<PlannedLoop> outer, inner;
  Fuse fuse = {.whole = invent_loop_id()};
  for (const PlannedLoop& loop : stage.loops) {
    loop.axis_kind == AxisKind::parallel ? fuse.parts.push_back(loop.id) : inner.push_back(loop);
  }
  if (fuse.parts.empty()) return stage;
  Split split = {fuse.whole, {invent_loop_id()}, {inferred_factor}};
  outer.push_back({.id = split.parts[0], .name = "pass"});
  for (size_t d = 3; d-- > 0;) {
    const auto used = std::ranges::find_if(builder.nest.bound, [&](const BoundLoop& loop) {
      return !is_block_axis(loop.axis) && dimension_of(loop.axis) == d;
    });
    if (used == builder.nest.bound.end()) continue;
    outer.push_back({.id = invent_loop_id(), .name = "thread", .kind = LoopKind::bound, .axis = used->axis});
    split.parts.push_back(outer.back().id);
    split.factors.push_back(used->var->range.high + 1);
  }
  stage.rewrites = {fuse, split};
  stage.loops = outer;
  stage.loops.insert(stage.loops.end(), inner.begin(), inner.end());
  return stage;
}

Stmt compute_stage(NestBuilder& builder, const Stage& stage, const Tiles& tiles, const Region& region) {
  const Buffer& tile = tiles.buffers()[0];
  const bool as_defined =
      stage.rewrites.empty() && stage.companions.empty() && !builder.plan.has_attachments(stage) &&
      std::ranges::all_of(stage.loops, [](const PlannedLoop& loop) { return loop.kind == LoopKind::serial; });
  if (tile->space == local || !as_defined || builder.scope_of(stage) != Scope::thread)
    return build_stage(builder, stage, {region, tiles.buffers()});
  if (is_elementwise(stage)) {
    Exprs value = {element_of(stage, region.indices)};
    if (is_empty(extract_statements(value, boolean(true))))
      return fill(tile, region.positions, region.slots, value[0]);
  }
  return build_stage(builder, spread_over_block(builder, stage), {region, tiles.buffers()});
}

TileRequest request_for(const NestBuilder& /*builder*/, const Cache* cache) {
  return {{cache->source}, {cache->copy}, cache->attachment.space, cache->order, {}, true};
}

TileRequest request_for(const NestBuilder& builder, const Stage* stage) {
  TileRequest request = {.space = stage->attachment->space,
                         .whole_dimension = ordered_axis(*stage),
                         .scope = builder.scope_of(*stage)};
  for (const Result& result : stage->results) request.tensors.push_back(result.buffer);
  request.origins = request.tensors;
  const auto spreads = [](const PlannedLoop& loop) {
    return is_thread_bound(loop) && loop.axis_kind == AxisKind::parallel;
  };
  if (!request.space && (request.scope != Scope::thread || std::ranges::any_of(stage->loops, spreads)))
    request.space = shared;
  if (request.space == local && request.scope != Scope::thread && stage->attachment->slide) {
    throw Refusal(fmt::format(
        "{} is spread over the registers of several threads, so it cannot slide; use scope=shared",
        stage->name));
  }
  return request;
}

/// A part of a loop's body, which must start `lead` trips early to have its window full in time.
struct Piece {
  Stmt code;
  int64_t lead = 0;
};

/// Adds a tile for the reads in the first `reader_count` pieces. Returns true if some of them need another.
bool attach(NestBuilder& builder, const PlanIndex::Attached& attached, const LoopInstance& loop,
            std::vector<Piece>& pieces, size_t reader_count) {
  TileRequest request = std::visit([&](const auto* item) { return request_for(builder, item); }, attached);
  request.slides = attachment_of(attached).slide;
  Stmts readers;
  int64_t lead = 0;
  std::vector<Piece*> reading;
  for (Piece& piece : std::span(pieces).first(reader_count)) {
    if (!reads_any(piece.code, request.tensors)) continue;
    reading.push_back(&piece);
    readers.push_back(piece.code);
    lead = std::max(lead, piece.lead);
  }
  if (readers.empty()) return false;

  Usage usage = usage_of(request.tensors, block(readers));
  const auto* const* cache = std::get_if<const Cache*>(&attached);
  if (cache != nullptr) keep_first_cluster(builder, **cache, usage);
  const bool needs_another = !usage.left_out.empty();
  Tiles tiles(builder, request, std::move(usage));
  Stmts code;
  if (request.slides) {
    const bool is_ring = tiles.buffers()[0]->space == shared;
    if (loop.planned.kind == LoopKind::bound || loop.planned.kind == LoopKind::vectorized ||
        (is_ring && loop.planned.buffers > 1)) {
      throw Refusal(fmt::format("{} slides along {}, which must stay a serial or unrolled loop{}",
                                request.tensors[0]->name, loop.planned.name,
                                is_ring ? " that is not pipelined" : ""));
    }
    lead += tiles.footprint().slide(loop.var);
    for (const Buffer& tile : tiles.buffers()) {
      code.push_back(tiles.footprint().carry(tile, [&](const Exprs& slots) { return tiles.arrange(slots); }));
    }
  }
  for (Piece* piece : reading) piece->code = tiles.serve(piece->code);

  const Region region = tiles.footprint().fresh();
  if (cache != nullptr) {
    code.push_back(make(Produce{tiles.buffers(), fill_cache(builder, **cache, tiles, region)}));
  } else {
    const Stage& stage = *std::get<const Stage*>(attached);
    code.push_back(
        make(Produce{tiles.buffers(), compute_stage(builder, stage, tiles, region), stage.overlaps}));
  }
  builder.nest.tiles.push_back(
      {tiles.buffers()[0], request.origins[0], product(region.extents()), cache == nullptr});
  pieces.push_back({block(code), lead});
  return needs_another;
}

/// Whether the contents of a tile decide where `code` reads, whether it writes, or how long it loops.
bool is_steered_by_a_tile(const Stmt& code) {
  Exprs controls;
  for (const Expr& read : loads_in(code))
    controls.insert(controls.end(), read->args.begin(), read->args.end());
  for_each_stmt(code, [&](const Stmt& s) {
    if (const auto* loop = as<For>(s)) controls.push_back(loop->extent);
    if (const auto* store = as<Store>(s)) controls.push_back(store->predicate);
  });
  const auto reads_tile = [](const Expr& e) {
    return e->op == Op::Load && e->buffer->space != Space::global;
  };
  return std::ranges::any_of(controls, [&](const Expr& control) { return has_node(control, reads_tile); });
}

/// Before a piece's own lead, the windows that it reads are not yet full. Arithmetic on them is harmless, but
/// an index or an extent from them is not.
Stmt started_in_time(const Piece& piece, const Expr& trip) {
  if (!is_steered_by_a_tile(piece.code)) return piece.code;
  Stmts code = statements(piece.code);
  for (Stmt& s : code) {
    if (as<Produce>(s) != nullptr)
      s = map_children(s, [&](const Stmt& fill) { return branch(le(-piece.lead, trip), fill); });
  }
  return block(code);
}

}  // namespace

Stmt build_loop(NestBuilder& builder, const LoopInstance& loop, const Expr& extent, const Stmt& body) {
  const PlannedLoop& planned = loop.planned;
  std::vector<Piece> pieces = {{branch(le(0, loop.var), body)}};  // readers first
  for (const PlanIndex::Attached& attached : builder.plan.attached_at(planned.id)) {
    try {
      const size_t readers = pieces.size();
      while (attach(builder, attached, loop, pieces, readers)) {
      }
    } catch (Refusal& refusal) {
      refusal.loop = refusal.loop.value_or(planned.id);
      throw;
    }
  }
  const int64_t lead = std::ranges::max(pieces, {}, &Piece::lead).lead;
  Stmts code;
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece)
    code.push_back(piece->lead < lead ? started_in_time(*piece, loop.var) : piece->code);
  For result = {loop.var,     extent,       block(code),
                planned.kind, planned.axis, pieces.size() > 1 ? planned.buffers : 1};
  if (loop.var->range.low == 0) return make(result);

  if (lead > limits::slide_warmup) {
    throw Refusal(
        fmt::format("a sliding window may take at most {} trips to fill, not {}", limits::slide_warmup, lead),
        planned.id);
  }
  result.var = builder.nest.variables[planned.id] = loop_variable(planned.name, loop.var->var->extent + lead);
  result.extent = extent + lead;
  result.body = substitute(result.body, {{loop.var, result.var - lead}});
  return make(result);
}

}  // namespace lanewise::ir
