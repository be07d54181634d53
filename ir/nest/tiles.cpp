#include "ir/nest/tiles.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/printer.h"
#include "ir/support/limits.h"

namespace lanewise::ir {
namespace {

bool contains(const Buffers& buffers, const Buffer& buffer) {
  return std::ranges::count(buffers, buffer) > 0;
}

/// Sibling stages name the same threads by different variables. This picks one for each.
Substitution same_threads(const NestBuilder& builder) {
  Substitution names;
  for (const BoundLoop& loop : builder.nest.bound) {
    names[loop.var] = std::ranges::find_if(builder.nest.bound, [&](const BoundLoop& other) {
                        return other.axis == loop.axis && other.var->var->extent == loop.var->var->extent;
                      })->var;
  }
  return names;
}

Varies varies_in(Space space, const NestBuilder& builder, const Usage& usage) {
  return [&, space](const Expr& e) {
    if (e->op == Op::Load) return !builder.is_read_only(e->buffer);
    return usage.inner_loops.contains(e) || (space == shared && builder.is_thread_variable(e));
  };
}

}  // namespace

bool reads_any(const Stmt& s, const Buffers& tensors) {
  return std::ranges::any_of(loads_in(s), [&](const Expr& read) { return contains(tensors, read->buffer); });
}

Usage usage_of(const Buffers& tensors, const Stmt& body) {
  Usage usage;
  for (const Expr& read : loads_in(body)) {
    if (contains(tensors, read->buffer))
      usage.accesses.emplace_back(read->indices().begin(), read->indices().end());
  }
  for_each_stmt(body, [&](const Stmt& s) {
    match(
        s,
        [&](const For& loop) {
          if (loop.kind != LoopKind::bound) usage.inner_loops.insert(loop.var);
          usage.has_thread_loop |= loop.kind == LoopKind::bound && !is_block_axis(loop.axis);
        },
        [&](const Copy& copy) {
          usage.inner_loops.insert(copy.coordinates.begin(), copy.coordinates.end());
          usage.by_whole_block |= reads_any(s, tensors);
          if (contains(tensors, copy.element.buffer)) usage.accesses.push_back(copy.element.indices);
        },
        [&](const TileLoop& loop) {
          for (const Expr& coordinate : coordinates_of(loop)) usage.inner_loops.insert(coordinate);
          usage.by_whole_block |= reads_any(s, tensors);
        },
        [&](const Mma& mma) {
          usage.inner_loops.insert({mma.m, mma.n, mma.k});
          usage.by_whole_block |= reads_any(s, tensors);
        },
        [&](const Store& store) {
          if (contains(tensors, store.buffer)) usage.accesses.push_back(store.indices);
        },
        [](const auto&) {});
  });
  return usage;
}

void keep_first_cluster(const NestBuilder& builder, const Cache& cache, Usage& usage) {
  constexpr int64_t most_drift = 16;
  const Varies varies = varies_in(*cache.attachment.space, builder, usage);
  const Substitution threads = same_threads(builder);
  const Exprs first = substitute(usage.accesses[0], threads);
  std::erase_if(usage.accesses, [&](const Exprs& access) {
    // Serving the inner read of A[A[i]] changes the outer one, which would then not be known as left out.
    if (any_reads(access, cache.source)) return false;
    const Exprs indices = substitute(access, threads);
    for (size_t d = 0; d < indices.size(); ++d) {
      if (indices[d] == first[d]) continue;
      const auto a = window_of(first[d], varies), b = window_of(indices[d], varies);
      const Interval shift = a && b ? distance(a->base, b->base) : Interval{0, 0};
      // Matrix instructions take plain windows, so parts of one array that lie apart get a tile each.
      const bool lie_apart =
          usage.by_whole_block && a && b && (shift.low >= a->extent || shift.high <= -b->extent);
      if (!lie_apart && shift.bounded() && shift.high - most_drift <= shift.low) continue;
      usage.left_out.insert(load(cache.source, access));
      return true;
    }
    return false;
  });
}

Tiles::Tiles(const NestBuilder& builder, TileRequest request, Usage usage)
    : request_(std::move(request)),
      same_threads_(same_threads(builder)),
      left_out_(std::move(usage.left_out)) {
  for (Exprs& access : usage.accesses) access = substitute(access, same_threads_);
  measure(builder, usage);
  for (const Buffer& origin : request_.origins) {
    buffers_.push_back(make_buffer({.name = origin->space == Space::global
                                                ? fmt::format("{}_{}", origin->name, name_of(space_))
                                                : origin->name,
                                    .tensor = origin->tensor,
                                    .dtype = origin->dtype,
                                    .shape = arrange(footprint_.shape()),
                                    .space = space_,
                                    .wanted = origin->wanted,
                                    .scope = space_ == local ? request_.scope : Scope::thread,
                                    .slides = request_.slides}));
  }
}

Exprs Tiles::arrange(const Exprs& list) const { return arranged(list, request_.order); }

Stmt Tiles::serve(const Stmt& body) const {
  return rewrite_accesses(body, [&](Access access, bool /*is_write*/) {
    const auto tensor = std::ranges::find(request_.tensors, access.buffer);
    if (tensor == request_.tensors.end() || left_out_.contains(load(access.buffer, access.indices)))
      return access;
    auto [slots, present] = footprint_.locate(substitute(access.indices, same_threads_));
    return Access{buffers_[tensor - request_.tensors.begin()], arrange(slots), access.predicate && present};
  });
}

void Tiles::measure(const NestBuilder& builder, const Usage& usage) {
  const Buffer& tensor = request_.tensors[0];
  Footprint::Request request = {tensor, usage.accesses, varies_in(local, builder, usage),
                                request_.whole_dimension};

  const auto reads_data = [&](const Exprs& access) {
    return std::ranges::any_of(access,
                               [&](const Expr& index) { return reads_varying_data(index, request.varies); });
  };
  const bool suits_registers = !usage.has_thread_loop && !usage.by_whole_block && !request_.whole_dimension &&
                               std::ranges::none_of(usage.accesses, reads_data);
  space_ = request_.space.value_or(suits_registers ? local : shared);
  if (space_ == local && request_.scope == Scope::thread) {
    if (usage.by_whole_block) {
      throw Refusal(
          fmt::format("{} cannot be kept in registers there, because the whole block reads it to fill a "
                      "shared tile, or a tensorized loop does, which keeps fragments of its own",
                      tensor->name));
    }
    if (auto entries = Footprint::entries(request)) {
      footprint_ = std::move(*entries);
      if (!request_.slides) footprint_.join_dimensions(request);
      return;
    }
    // Too large. Later steps may shrink it, so it is lowering that refuses.
    space_ = request_.space.value_or(shared);
  }
  request.varies = varies_in(space_, builder, usage);
  footprint_ = Footprint::box(request, request_.aligned);
  if (has_too_many_elements(footprint_.shape())) {
    throw Refusal(fmt::format("the tile of {} would have shape {}, past the limit of {} elements",
                              tensor->name, to_string(footprint_.shape()), limits::extent));
  }
}

std::pair<Stmt, Destination> keep_in_tile(NestBuilder& builder, const Buffer& tensor, Space space,
                                          const Stmt& body, std::optional<size_t> whole_dimension) {
  Usage usage = usage_of({tensor}, body);
  if (usage.accesses.empty()) throw Refusal(fmt::format("{} has no elements to cache", tensor->name));
  Tiles tiles(builder,
              {.tensors = {tensor}, .origins = {tensor}, .space = space, .whole_dimension = whole_dimension},
              std::move(usage));
  return {block({make(Produce{tiles.buffers(), block({})}), tiles.serve(body)}),
          {tiles.footprint().fresh(), tiles.buffers()}};
}

}  // namespace lanewise::ir
