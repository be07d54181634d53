// split, fuse, reorder, reverse, unroll, vectorize, bind_thread, persistent, tensorize and pipeline.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "dsl/schedule/edit.h"
#include "dsl/schedule/online_reduction.h"
#include "dsl/schedule/stage_edits.h"
#include "ir/support/error.h"

namespace lanewise {
namespace {

using dsl::Edit;
using ir::AxisKind;
using ir::LoopKind;
using ir::PlannedLoop;
using ir::Refusal;

void require_serial(const PlannedLoop& loop) {
  if (loop.kind == LoopKind::serial) return;
  const std::string state = loop.kind == LoopKind::bound      ? fmt::format("bound to {}", name_of(loop.axis))
                            : loop.kind == LoopKind::unrolled ? "unrolled"
                            : loop.kind == LoopKind::tensorized ? "tensorized"
                                                                : "vectorized";
  throw Refusal(
      fmt::format("{} is already {}; reshape loops first, and mark each only once", loop.name, state),
      loop.id);
}

void require_forward(const PlannedLoop& loop) {
  if (loop.reversed)
    throw Refusal(fmt::format("{} is reversed; split, fuse and bind loops first", loop.name), loop.id);
}

void require_on_device(const ir::Stage& stage, const PlannedLoop& loop) {
  if (!ir::runs_on_host(stage, loop.id)) return;
  throw Refusal(
      fmt::format("each step of {} reads what other threads wrote in earlier ones, so {} stays outermost and "
                  "runs as one launch a step",
                  stage.name, loop.name),
      loop.id);
}

/// A loop whose iterations are about to run at the same time.
void require_concurrent(const ir::Stage& stage, const PlannedLoop& loop) {
  require_serial(loop);
  require_forward(loop);
  if (loop.axis_kind == AxisKind::ordered && !stage.scan) {
    throw Refusal(
        fmt::format("each iteration of {} needs the ones before it in the recurrence {}; it can be split or "
                    "unrolled",
                    loop.name, stage.name));
  }
  if (loop.buffers > 1)
    throw Refusal(fmt::format("{} is pipelined, so its iterations run in turn", loop.name));
}

void require_independent_blocks(const PlannedLoop& loop) {
  if (!ir::is_reduction(loop)) return;
  throw Refusal(
      fmt::format("{0} is a reduction, and blocks cannot combine their results; use rfactor({0}) first, "
                  "or bind it to threads",
                  loop.name));
}

/// The stage that has all of `loops`, and their positions in it.
std::pair<size_t, std::vector<size_t>> find_loops(const Edit& edit, const std::vector<Loop>& loops) {
  if (loops.empty()) throw Refusal("no loop was given");
  const size_t stage = dsl::find_loop(edit.state(), loops[0]).stage;
  std::vector<size_t> positions;
  for (const Loop& loop : loops) {
    const dsl::LoopPlace place = dsl::find_loop(edit.state(), loop);
    if (place.stage != stage) {
      throw Refusal(fmt::format("{} is a loop of {}, and {} a loop of {}", loops[0].name,
                                edit.plan().stages[stage].name, loop.name,
                                edit.plan().stages[place.stage].name));
    }
    if (std::ranges::count(positions, place.position) > 0)
      throw Refusal(fmt::format("{} is named twice", loop.name), loop.id);
    positions.push_back(place.position);
  }
  return {stage, positions};
}

/// `to` has the body that `from` had, so it takes over what is kept there.
void hand_over(Edit& edit, const PlannedLoop& from, PlannedLoop& to) {
  to.buffers = from.buffers;
  edit.for_each_attachment(from.id,
                           [&](ir::Attachment& attachment, const std::string&) { attachment.at = to.id; });
}

void check_factors(const std::vector<int64_t>& factors) {
  if (factors.size() < 2) throw Refusal("a split needs at least two factors");
  if (std::ranges::count(factors, infer) > 1) throw Refusal("only one factor can be inferred");
  int64_t room = ir::limits::extent;
  for (const int64_t factor : factors) {
    if (factor == infer) continue;
    if (factor < 1) throw Refusal(fmt::format("a factor must be at least 1, not {}", factor));
    if ((room /= factor) < 1)
      throw Refusal(fmt::format("the factors multiply to more than {}", ir::limits::extent));
  }
}

void check_recurrence_order(const ir::Stage& stage, const std::vector<PlannedLoop>& before) {
  if (const PlannedLoop& first = stage.loops[0];
      first.id != before[0].id && ir::runs_on_host(stage, first.id))
    throw Refusal(fmt::format("{} now steps within one launch, so it cannot be outermost again", first.name),
                  first.id);
  auto expected = before.begin();
  const PlannedLoop* reduction = nullptr;
  for (const PlannedLoop& loop : stage.loops) {
    if (ir::is_reduction(loop)) reduction = &loop;
    if (loop.axis_kind != AxisKind::ordered) continue;
    expected = std::ranges::find(expected, before.end(), AxisKind::ordered, &PlannedLoop::axis_kind);
    if (expected->id != loop.id || reduction != nullptr) {
      throw Refusal(
          fmt::format("{} must stay outside {}, or the {} {} would read elements before they are computed",
                      expected->name, reduction != nullptr ? reduction->name : loop.name, ir::kind_of(stage),
                      stage.name),
          expected->id);
    }
    ++expected;
  }
}

}  // namespace

std::array<Loop, 2> Schedule::split(const Loop& loop, int64_t factor) {
  if (factor == infer)
    throw ScheduleError(fmt::format("split({}): a factor must be at least 1, not {}", loop.name, factor));
  return split(loop, {infer, factor});
}

std::vector<Loop> Schedule::split(const Loop& loop, const std::vector<int64_t>& factors) {
  std::vector<Loop> handles;
  Edit::apply(state_, "split", {}, {loop}, [&](Edit& edit) {
    const auto [index, position] = dsl::find_loop(edit.state(), loop);
    ir::Stage& stage = edit.schedule(index);
    const PlannedLoop whole = stage.loops[position];
    check_factors(factors);
    require_serial(whole);
    require_forward(whole);
    if (factors[0] != 1)
      require_on_device(stage, whole);  // a loop of one trip brings the steps into a launch
    if (stage.loops.size() + factors.size() - 1 > ir::limits::loops_per_stage) {
      throw Refusal(fmt::format("a stage may have at most {} loops", ir::limits::loops_per_stage));
    }
    ir::Split rewrite = {.whole = whole.id, .factors = factors};
    std::vector<PlannedLoop> parts;
    std::vector<std::string> names;
    for (size_t n = 0; n < factors.size(); ++n) {
      names.push_back(whole.name + (factors.size() > 2 ? std::to_string(n) : n == 0 ? "o" : "i"));
      parts.push_back(edit.new_loop(names.back(), whole.axis_kind));
      rewrite.parts.push_back(parts.back().id);
      handles.push_back(edit.give(parts.back()));
    }
    hand_over(edit, whole, parts.back());
    stage.loops.insert(stage.loops.erase(stage.loops.begin() + static_cast<ptrdiff_t>(position)),
                       parts.begin(), parts.end());
    stage.rewrites.emplace_back(std::move(rewrite));
    edit.retire(whole.id, fmt::format("it was split into {}", fmt::join(names, ", ")));
    edit.step().numbers = factors;
  });
  return handles;
}

Loop Schedule::fuse(const std::vector<Loop>& loops) {
  Loop handle;
  Edit::apply(state_, "fuse", {}, loops, [&](Edit& edit) {
    const auto [index, positions] = find_loops(edit, loops);
    ir::Stage& stage = edit.schedule(index);
    const PlannedLoop first = stage.loops[positions[0]];
    ir::Fuse rewrite;
    std::string name;
    for (size_t n = 0; n < loops.size(); ++n) {
      const PlannedLoop& part = stage.loops[positions[n]];
      require_serial(part);
      require_forward(part);
      require_on_device(stage, part);
      if (positions[n] != positions[0] + n) {
        throw Refusal(
            fmt::format("{} is not directly inside {}; reorder them first", part.name, loops[n - 1].name),
            part.id);
      }
      if (part.axis_kind != first.axis_kind) {
        const std::array kinds = {"parallel", "a reduction", stage.scan ? "a scan" : "a recurrence"};
        throw Refusal(
            fmt::format("{} is {}, and {} is {}", first.name, kinds[static_cast<size_t>(first.axis_kind)],
                        part.name, kinds[static_cast<size_t>(part.axis_kind)]),
            part.id);
      }
      if (n + 1 < loops.size()) {
        edit.for_each_attachment(part.id, [&](ir::Attachment&, const std::string& tile) {
          throw Refusal(fmt::format("{} is attached at {}, a place that the fused loop would not have", tile,
                                    part.name),
                        part.id);
        });
      }
      rewrite.parts.push_back(part.id);
      name += (n == 0 ? "" : "_") + part.name;
    }
    constexpr size_t longest_name = 48;  // or rounds of split and fuse would double it each time
    if (name.size() > longest_name) name = fmt::format("fused{}", edit.state().loops.size());
    PlannedLoop whole = edit.new_loop(name, first.axis_kind);
    hand_over(edit, stage.loops[positions.back()], whole);
    for (const ir::LoopId part : rewrite.parts) edit.retire(part, "it was fused into " + name);
    rewrite.whole = whole.id;
    const auto start = stage.loops.begin() + static_cast<ptrdiff_t>(positions[0]);
    stage.loops.insert(stage.loops.erase(start, start + std::ssize(loops)), whole);
    stage.rewrites.emplace_back(std::move(rewrite));
    handle = edit.give(whole);
  });
  return handle;
}

void Schedule::reorder(const std::vector<Loop>& loops) {
  Edit::apply(state_, "reorder", {}, loops, [&](Edit& edit) {
    const auto [index, positions] = find_loops(edit, loops);
    ir::Stage& stage = edit.schedule(index);
    const std::vector<PlannedLoop> before = stage.loops;
    std::vector<size_t> places = positions;
    std::ranges::sort(places);
    for (size_t n = 0; n < places.size(); ++n) stage.loops[places[n]] = before[positions[n]];
    check_recurrence_order(stage, before);
  });
}

void Schedule::reverse(const Loop& loop) {
  Edit::apply(state_, "reverse", {}, {loop}, [&](Edit& edit) {
    PlannedLoop& planned = edit.loop(loop);
    if (planned.axis_kind == AxisKind::ordered) {
      throw Refusal(fmt::format(
          "each iteration of {} needs the ones before it; a {} takes reverse=True where it is defined",
          loop.name, ir::kind_of(edit.stage_of(loop))));
    }
    if (planned.kind != LoopKind::unrolled) require_serial(planned);
    planned.reversed = !planned.reversed;
  });
}

void Schedule::unroll(const Loop& loop) {
  Edit::apply(state_, "unroll", {}, {loop}, [&](Edit& edit) {
    PlannedLoop& planned = edit.loop(loop);
    require_on_device(edit.stage_of(loop), planned);
    if (planned.kind != LoopKind::unrolled) require_serial(planned);
    planned.kind = LoopKind::unrolled;
  });
}

void Schedule::vectorize(const Loop& loop) {
  Edit::apply(state_, "vectorize", {}, {loop}, [&](Edit& edit) {
    PlannedLoop& planned = edit.loop(loop);
    if (planned.kind == LoopKind::vectorized) return;
    require_concurrent(edit.stage_of(loop), planned);
    planned.kind = LoopKind::vectorized;
  });
}

void Schedule::bind_thread(const Loop& loop, ThreadAxis axis) {
  Edit::apply(state_, "bind_thread", {}, {loop}, [&](Edit& edit) {
    PlannedLoop& planned = edit.loop(loop);
    const ir::Stage& stage = edit.stage_of(loop);
    require_concurrent(stage, planned);
    if (is_block_axis(axis)) require_independent_blocks(planned);
    if (const PlannedLoop* other = ir::loop_bound_to(stage, axis)) {
      throw Refusal(
          fmt::format("{} is already bound to {}, and two nested loops cannot share an axis; fuse them, or "
                      "use another axis",
                      other->name, name_of(axis)));
    }
    planned.kind = LoopKind::bound;
    planned.axis = axis;
    edit.step().word = name_of(axis);
  });
}

void Schedule::persistent(const Loop& loop, const PersistentOptions& options) {
  Edit::apply(state_, "persistent", {}, {loop}, [&](Edit& edit) {
    PlannedLoop& planned = edit.loop(loop);
    const ir::Stage& stage = edit.stage_of(loop);
    if (options.cluster != 1 && options.cluster != 2)
      throw Refusal(fmt::format("a cluster has 1 or 2 blocks, not {}", options.cluster));
    if (planned.kind != LoopKind::bound || !is_block_axis(planned.axis)) {
      require_concurrent(stage, planned);
      require_independent_blocks(planned);
      if (const PlannedLoop* other = ir::loop_bound_to(stage, block_x)) {
        throw Refusal(fmt::format("{} is already bound to block_x; bind {} to another block axis first",
                                  other->name, loop.name));
      }
      planned.kind = LoopKind::bound;
      planned.axis = block_x;
    }
    planned.persistent = options.cluster;
    edit.step().numbers = {options.cluster};
  });
}

void Schedule::tensorize(const Loop& loop, const TensorizeOptions& options) {
  Edit::apply(state_, "tensorize", {}, {loop}, [&](Edit& edit) {
    PlannedLoop& planned = edit.loop(loop);
    require_serial(planned);
    planned.kind = LoopKind::tensorized;
    ir::Stage& stage = edit.stage(dsl::find_loop(edit.state(), loop).stage);
    stage.precision = options.precision;
    if (stage.reducer) dsl::move_scales_out(stage);
    if (stage.reducer) dsl::separate_sums(stage, loop.id);
    edit.step().word = name_of(options.precision);
  });
}

void Schedule::pipeline(const Loop& loop, int buffers) {
  Edit::apply(state_, "pipeline", {}, {loop}, [&](Edit& edit) {
    PlannedLoop& planned = edit.loop(loop);
    require_on_device(edit.stage_of(loop), planned);
    if (planned.kind != LoopKind::unrolled) require_serial(planned);
    if (buffers < 1 || buffers > ir::limits::pipeline_buffers) {
      throw Refusal(
          fmt::format("a pipeline has 1 to {} buffers, not {}", ir::limits::pipeline_buffers, buffers));
    }
    if (std::ranges::none_of(edit.plan().caches,
                             [&](const ir::Cache& cache) { return cache.attachment.at == loop.id; })) {
      throw Refusal(
          fmt::format("nothing is cached at {0}, so nothing can be loaded ahead; use cache_shared or "
                      "cache_local at {0} first",
                      loop.name));
    }
    planned.buffers = buffers;
    edit.step().numbers = {buffers};
  });
}

}  // namespace lanewise
