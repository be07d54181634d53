#include "targets/tune/plain_schedule.h"

#include <algorithm>
#include <cmath>

#include "dsl/recipes/recipes.h"
#include "ir/plan/queries.h"
#include "ir/support/error.h"

namespace lanewise::targets {
namespace {

constexpr int64_t block_threads = 128;
constexpr double longest_serial_sum = 1 << 15;
constexpr double few_threads = 1 << 12;

template <class Steps>
void if_legal(Schedule& s, const Steps& steps) {
  const Schedule before = s;
  try {
    steps();
  } catch (const ScheduleError&) {
    s = before;
  }
}

Loop joined(Schedule& s, const std::vector<Loop>& loops) {
  return loops.size() == 1 ? loops[0] : s.fuse(loops);
}

/// The loops of a stage that are, or are not, of `kind`. A loop that the host runs is neither.
std::vector<Loop> loops_of(const Schedule& s, const Tensor& tensor, ir::AxisKind kind, bool matching = true) {
  const ir::Stage& stage = *ir::PlanIndex(s.plan()).producer(tensor.buffer());
  const std::vector<Loop> all = s.loops(tensor);
  std::vector<Loop> loops;
  for (size_t n = 0; n < all.size(); ++n) {
    const ir::AxisKind own = stage.loops[n].axis_kind;
    if ((own == kind) == matching && !(own == ir::AxisKind::ordered && stage.launch_per_step))
      loops.push_back(all[n]);
  }
  return loops;
}

}  // namespace

Schedule plain_schedule(const Schedule& unscheduled, const AtSizes& at_sizes) {
  Schedule s = unscheduled;
  dsl::extract_reductions(s);
  double largest_argument = 0;
  for (const ir::Argument& argument : s.plan().signature.arguments)
    largest_argument = std::max(largest_argument, at_sizes.points(argument.shape));

  for (const ir::Stage& stage : std::vector(s.plan().stages)) {
    const Tensor tensor(stage.results[0].buffer);
    const double elements = at_sizes.points(tensor.buffer()->shape);
    // One that is larger than every argument may not fit the device.
    if (elements > largest_argument && ir::is_elementwise(stage))
      if_legal(s, [&] { s.compute_inline(tensor); });

    // One thread would be slow over a long sum, and would round it badly.
    ir::Exprs reduced;
    for (const ir::Axis& axis : std::span(stage.axes).subspan(ir::rank_of(stage)))
      reduced.push_back(axis.extent);
    if (const double terms = at_sizes.points(reduced);
        terms > longest_serial_sum && elements <= few_threads) {
      const auto parts = static_cast<int64_t>(std::sqrt(terms));
      if_legal(
          s, [&] { s.rfactor(s.split(joined(s, loops_of(s, tensor, ir::AxisKind::reduction)), parts)[1]); });
    }
  }
  for (const Tensor& tensor : s.stages()) {
    const std::vector<Loop> parallel = loops_of(s, tensor, ir::AxisKind::parallel);
    if (parallel.empty()) continue;
    std::vector<Loop> order = parallel;
    for (const Loop& loop : loops_of(s, tensor, ir::AxisKind::parallel, false)) order.push_back(loop);
    if (order != s.loops(tensor)) s.reorder(order);
    const auto [block, thread] = s.split(joined(s, parallel), block_threads);
    s.bind_thread(block, block_x);
    s.bind_thread(thread, thread_x);
  }
  return s;
}

}  // namespace lanewise::targets
