// Each thread runs one sequence. A short one is unrolled whole, with its inputs and results staged in shared
// memory; a long one goes in chunks whose inputs load ahead, into registers or a shared ring. Where
// sequences read each other, or are few and have long reductions, a block steps through them together.
#include <algorithm>

#include "dsl/recipes/recipe.h"
#include "ir/plan/queries.h"
#include "ir/plan/recurrences.h"
#include "ir/support/error.h"

namespace lanewise::dsl {
namespace {

constexpr int64_t most_unrolled_terms = 1024;

/// A block takes whole trailing dimensions and a part of the one before, so that its sequences form a box.
/// Returns the block loop.
Loop spread_in_boxes(const Recipe& recipe, const Axes& parallel, const std::vector<Loop>& serial,
                     int64_t threads) {
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  s.reorder(root.loops(parallel) + serial);
  size_t cut = parallel.size() - 1;
  for (; cut > 0 && root.is_constant({parallel[cut]}) && root.extent(parallel[cut]) <= threads; --cut)
    threads /= root.extent(parallel[cut]);
  const std::vector<Loop> loops = root.loops(parallel);
  const auto [outer, inner] = s.split(loops[cut], threads);
  const auto boundary = loops.begin() + static_cast<ptrdiff_t>(cut);
  const Loop block = recipe.join(std::vector(loops.begin(), boundary) + std::vector{outer});
  s.bind_thread(block, block_x);
  s.bind_thread(recipe.join(std::vector{inner} + std::vector(boundary + 1, loops.end())), thread_x);
  return block;
}

void schedule_short(const Recipe& recipe, size_t ordered, const Axes& parallel) {
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  const std::vector<Loop> serial = root.loops({ordered}) + root.loops(root.reduced);
  const Loop block = spread_in_boxes(recipe, parallel, serial, recipe.choose_threads(128));
  for (const Loop& loop : serial) s.unroll(loop);

  const bool stages_rows = ordered == root.spatial.back() && recipe.choose("stage_rows", {1, 0}) == 1;
  const int64_t budget = std::min<int64_t>(recipe.machine.max_shared_bytes, 48 << 10) / 2;
  const auto is_staged = [&](const Read& read) {
    const bool is_shared_by_threads = !contains(read.axes, parallel.back());
    return is_shared_by_threads || (stages_rows && contains(read.contiguous, ordered));
  };
  for (const Tensor& tensor : recipe.tensors_read(is_staged)) {
    recipe.attempt([&] {
      s.cache_shared(tensor, block);
      require_room(recipe.tile_bytes(shared), budget);
    });
  }
  if (stages_rows && root.extent(ordered) * size_of(root.tensor.dtype()) * 128 <= budget) {
    recipe.attempt([&] { s.cache_write(root.tensor, block, {.scope = shared}); });
  }
}

std::vector<Tensor> streamed_tensors(const Recipe& recipe, size_t ordered) {
  return recipe.tensors_read(
      [&](const Read& read) { return !read.in_terms && contains(read.axes, ordered); });
}

/// Few threads cannot keep enough loads in flight in their registers, so a deep ring in shared memory does.
void schedule_few(const Recipe& recipe, size_t ordered, const Axes& parallel) {
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  const std::vector<Tensor> streamed = streamed_tensors(recipe, ordered);
  const bool is_sparse = root.is_constant(parallel) && root.points(parallel) / recipe.machine.processors < 32;
  // Along rows, each thread's stores go to a line of their own, and narrow blocks spread that cost.
  const int64_t across = is_sparse ? 32 : 64, usual_threads = ordered == root.spatial.back() ? 8 : across;
  const int64_t threads = recipe.choose("sequences", {usual_threads, 8, 16, 32, 64});
  const int64_t longest = std::max<int64_t>(2048 / std::max<int64_t>(root.cost(), 1), 16);
  const int64_t usual = power_of_two((is_sparse ? 128 : 32) / std::ssize(streamed), 16, longest);
  const auto [chunk, step] = s.split(root.loop(ordered), recipe.choose("chunk", {usual, 32, 64, 128}));
  spread_in_boxes(recipe, parallel, {chunk, step}, threads);
  s.unroll(step);
  for (const Tensor& tensor : streamed) s.cache_shared(tensor, chunk);
  constexpr int buffers = 5;
  s.pipeline(chunk, buffers);
  require_room(recipe.tile_bytes(shared) * buffers * 5 / 4, recipe.machine.max_shared_bytes);
}

bool has_few_sequences(const Recipe& recipe, size_t ordered, const Axes& parallel) {
  const Structure& root = recipe.root;
  return recipe.machine.has_async_copy && !root.stage.reducer && root.extent(ordered) >= 256 &&
         root.points(parallel) <= 128 * int64_t{recipe.machine.processors} &&
         !streamed_tensors(recipe, ordered).empty() && std::ranges::none_of(root.reads, &Read::is_gather);
}

void schedule_long(const Recipe& recipe, size_t ordered, const Axes& parallel) {
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  const int64_t per_processor = root.points(parallel) / recipe.machine.processors;
  const int64_t threads =
      recipe.choose_threads(power_of_two(per_processor / 2, recipe.machine.wave_size, 128));
  const std::vector<Tensor> streamed = streamed_tensors(recipe, ordered);
  const int64_t usual = root.stage.reducer || root.cost() > 64
                            ? 4
                            : power_of_two(32 / std::max<int64_t>(std::ssize(streamed), 1), 4, 32);
  const auto [chunk, step] = s.split(root.loop(ordered), recipe.choose("chunk", {usual, 8, 16, 32}));
  recipe.spread(root.loops(parallel), std::vector{chunk, step} + root.loops(root.reduced), threads);
  s.unroll(step);
  bool prefetches = false;
  for (const Tensor& tensor : streamed) prefetches |= recipe.attempt([&] { s.cache_local(tensor, chunk); });
  if (prefetches) s.pipeline(chunk, 2);
  require_room(recipe.tile_bytes(local), int64_t{96} * 4);
}

/// A block keeps whole problems in shared memory, and its threads meet after each step. They share out the
/// elements that read each other, and then the terms of a step's reduction. False if a problem does not fit.
bool schedule_in_blocks(const Recipe& recipe, size_t ordered, const Axes& parallel) {
  constexpr int64_t terms_of_a_thread = 8, usual_threads = 128, fewest_sharing = 8;
  const Structure& root = recipe.root;
  Schedule& s = recipe.s;
  const Axes coupled = ir::coupled_axes(root.stage), problems = without(parallel, coupled),
             whole = without(root.spatial, problems);
  const int64_t room = std::min<int64_t>(recipe.machine.max_shared_bytes, 48 << 10);
  int64_t bytes = 0;
  for (const ir::Result& result : root.stage.results)
    bytes += std::min(root.points(whole), room) * size_of(result.buffer->dtype);
  if (!root.is_constant(whole) || bytes > room * 7 / 8) return false;
  const int64_t most_threads = std::min<int64_t>(recipe.machine.max_threads, 512);
  const int64_t across = power_of_two(root.points(coupled), 1, most_threads);
  const bool has_few = root.points(problems) < int64_t{64} * recipe.machine.processors / across;
  const int64_t sharing =
      has_few && root.is_bounded()
          ? power_of_two(root.points(root.reduced) / terms_of_a_thread, 1, most_threads / across)
          : 1;
  if ((coupled.empty() && sharing < fewest_sharing) || recipe.choose("in_block", {1, 0}) == 0) return false;

  s.reorder(root.loops(problems) + root.loops({ordered}) + root.loops(coupled) + root.loops(root.reduced));
  const int64_t beside =
      problems.size() > 1 || has_few
          ? 1
          : power_of_two(usual_threads / across, 1, std::min<int64_t>(room / 4 / bytes, 64));
  const auto [block, inner] = problems.empty() ? s.split(root.loop(ordered), {1, infer})
                                               : s.split(recipe.join(root.loops(problems)), beside);
  if (!problems.empty()) {
    s.bind_thread(block, block_x);
    s.bind_thread(inner, thread_z);
  }
  s.cache_write(root.tensor, block, {.scope = shared});
  if (!coupled.empty()) {
    const Loop element = recipe.join(root.loops(coupled));
    s.bind_thread(root.points(coupled) <= across ? element : s.split(element, across)[1],
                  sharing > 1 ? thread_y : thread_x);
  }
  if (sharing > 1) s.bind_thread(s.split(root.loop(root.reduced.back()), sharing)[1], thread_x);
  if (sharing == 1 && root.is_constant(root.reduced) && root.extent(ordered) <= 32 &&
      root.points(root.reduced) <= most_unrolled_terms / 32) {
    for (const Loop& loop :
         std::vector{problems.empty() ? inner : root.loop(ordered)} + root.loops(root.reduced))
      s.unroll(loop);
  }
  for (const Tensor& tensor : recipe.tensors_read([](const Read& read) { return !read.is_gather(); })) {
    recipe.attempt([&] {
      s.cache_shared(tensor, block);
      require_room(recipe.tile_bytes(shared), room * 3 / 4);
    });
  }
  return true;
}

}  // namespace

bool schedule_recurrence(const Recipe& recipe) {
  const Structure& root = recipe.root;
  const std::optional<size_t> ordered = ir::ordered_axis(root.stage);
  if (!ordered) return false;
  const Axes parallel = without(root.spatial, {*ordered});
  if (attempt(recipe.s, [&] { return schedule_in_blocks(recipe, *ordered, parallel); })) return true;
  if (parallel.empty() || root.stage.launch_per_step) return false;
  Axes serial = root.reduced;
  serial.insert(serial.begin(), *ordered);
  const int64_t terms = root.points(serial);
  const bool is_short = root.is_constant(serial) && root.extent(*ordered) <= 32 &&
                        terms <= most_unrolled_terms && terms * root.cost() <= 4 * most_unrolled_terms;
  if (has_few_sequences(recipe, *ordered, parallel) && recipe.choose("ring", {1, 0}) == 1 &&
      recipe.attempt([&] { schedule_few(recipe, *ordered, parallel); }))
    return true;
  (is_short ? schedule_short : schedule_long)(recipe, *ordered, parallel);
  return true;
}

}  // namespace lanewise::dsl
