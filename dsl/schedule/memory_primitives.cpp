// cache_shared, cache_local and cache_write.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "dsl/schedule/edit.h"

namespace lanewise {
namespace {

using dsl::Edit;
using ir::Refusal;

bool is_under(const ir::PlanIndex& plan, ir::LoopId inner, ir::LoopId outer) {
  const ir::Stage& stage = *plan.owner(inner);
  for (const ir::PlannedLoop& loop : stage.loops) {
    if (loop.id == outer) return true;
    if (loop.id == inner) break;
  }
  return stage.attachment && is_under(plan, stage.attachment->at, outer);
}

/// The tensor that `tensor` stands for: itself, or the one that it is a copy of.
ir::Buffer source_of(const Edit& edit, const Tensor& tensor, const Loop& at, Space space) {
  const auto copy = std::ranges::find(edit.plan().caches, tensor.buffer(), &ir::Cache::copy);
  if (copy == edit.plan().caches.end()) return tensor.buffer();
  if (!is_under(ir::PlanIndex(edit.plan()), at.id, copy->attachment.at)) {
    throw Refusal(fmt::format("{} exists only under {}, and {} is not inside that loop", tensor.name(),
                              edit.state().loops[copy->attachment.at].handle.name, at.name));
  }
  if (space == shared && copy->attachment.space == local) {
    throw Refusal(fmt::format("{} is in registers, which other threads cannot read; cache {} itself",
                              tensor.name(), copy->source->name));
  }
  return copy->source;
}

void check_options(const Tensor& tensor, const SharedCacheOptions& options) {
  std::vector<int> dimensions(tensor.buffer()->shape.size());
  std::iota(dimensions.begin(), dimensions.end(), 0);
  if (!options.order.empty() && !std::ranges::is_permutation(options.order, dimensions)) {
    throw Refusal(fmt::format("the order ({}) must list each of the {} dimensions of {} once",
                              fmt::join(options.order, ", "), dimensions.size(), tensor.name()));
  }
  const auto [kind, elements] = options.layout;
  if (kind == SharedLayout::Kind::tma_swizzled) throw Refusal("only tensorize gives a tile TMA's swizzle");
  constexpr int64_t most = 1024;
  if (kind == SharedLayout::Kind::padded && (elements < 0 || elements > most)) {
    throw Refusal(fmt::format("a row's padding is 0 to {} elements, not {}", most, elements));
  }
  if (kind == SharedLayout::Kind::swizzled &&
      (elements < 1 || elements > most || !std::has_single_bit<uint64_t>(elements))) {
    throw Refusal(fmt::format("a swizzle's chunk is a power of two up to {}, not {}", most, elements));
  }
}

Tensor add_cache(Edit& edit, const Tensor& tensor, const Loop& at, Space space,
                 const SharedCacheOptions& options) {
  const ir::Stage& reader = edit.schedule(dsl::find_loop(edit.state(), at).stage);
  const ir::Buffer source = source_of(edit, tensor, at, space);
  check_options(tensor, options);
  if (ir::produces(reader, source)) {
    throw Refusal(
        fmt::format("{} is written under {}, so a copy made there would be out of date; use cache_write",
                    source->name, at.name));
  }
  if (options.slide && ir::runs_on_host(reader, at.id)) {
    throw Refusal(
        fmt::format("each trip of {} is a launch of its own, so nothing can slide along it", at.name));
  }
  for (const ir::Cache& other : edit.plan().caches) {
    if (other.source != source || other.attachment.at != at.id || other.attachment.space != space) continue;
    throw Refusal(fmt::format("{} already holds {} there", other.copy->name, source->name));
  }
  const ir::Buffer copy = ir::make_buffer({.name = fmt::format("{}_{}", source->name, name_of(space)),
                                           .tensor = source->tensor,
                                           .dtype = source->dtype,
                                           .shape = source->shape,
                                           .space = space,
                                           .wanted = options.layout});
  edit.caches().push_back({copy, source, {at.id, space, options.slide}, options.order});
  edit.expect_tile(copy, fmt::format("nothing under {} reads {}", at.name, source->name));

  constexpr std::array layouts = {"", "plain", "padded", "swizzled"};
  edit.step().numbers.assign(options.order.begin(), options.order.end());
  edit.step().word = layouts[static_cast<size_t>(options.layout.kind)];
  edit.step().layout_elements = options.layout.elements;
  edit.step().slide = options.slide;
  return edit.add_tensor(copy);
}

}  // namespace

Tensor Schedule::cache_shared(const Tensor& tensor, const Loop& at, const SharedCacheOptions& options) {
  Tensor copy = tensor;
  Edit::apply(state_, "cache_shared", {tensor}, {at},
              [&](Edit& edit) { copy = add_cache(edit, tensor, at, shared, options); });
  return copy;
}

Tensor Schedule::cache_local(const Tensor& tensor, const Loop& at, const LocalCacheOptions& options) {
  Tensor copy = tensor;
  Edit::apply(state_, "cache_local", {tensor}, {at},
              [&](Edit& edit) { copy = add_cache(edit, tensor, at, local, {.slide = options.slide}); });
  return copy;
}

void Schedule::cache_write(const Tensor& tensor, const Loop& at, const CacheWriteOptions& options) {
  Edit::apply(state_, "cache_write", {tensor}, {at}, [&](Edit& edit) {
    const size_t index = dsl::find_stage(edit.state(), tensor);
    ir::Stage& stage = edit.schedule(index);
    if (dsl::find_loop(edit.state(), at).stage != index)
      throw Refusal(fmt::format("{} is not a loop of {}", at.name, tensor.name()));
    if (options.scope == Space::global) throw Refusal("the scope is local or shared");
    if (stage.attachment)
      throw Refusal(fmt::format("{} is attached, so it is already computed into a tile", tensor.name()));
    if (stage.write_cache) throw Refusal(fmt::format("{} already has a write cache", tensor.name()));
    if (stage.scan)
      throw Refusal(fmt::format("{} is a scan, whose tiles are in registers already", tensor.name()));
    if (const auto& scatter = stage.results[0].scatter;
        scatter && (!scatter->atomic || options.scope != shared)) {
      throw Refusal(
          fmt::format("{} is a scatter, which only atomics can gather in a tile, with scope=shared. "
                      "Those combine 32 or 64 bits at places that may repeat, by \"max\", by \"min\", or by "
                      "\"sum\" of integers",
                      tensor.name()));
    }
    stage.write_cache = {at.id, options.scope};
    edit.step().word = name_of(options.scope);
  });
}

}  // namespace lanewise
