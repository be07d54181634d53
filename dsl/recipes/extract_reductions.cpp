// A stage's loops run one reduction. Any other would run in a single thread, slowly and with the error of a
// serial sum, so the long ones get stages of their own, where memory allows.
#include <algorithm>

#include "dsl/recipes/recipes.h"
#include "dsl/recipes/structure.h"
#include "dsl/schedule/stage_edits.h"
#include "dsl/schedule/staging.h"
#include "ir/plan/queries.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::dsl {
namespace {

/// Results that are worth keeping even if no operand is as large.
constexpr int64_t modest_elements = int64_t{1} << 26;
constexpr int64_t fewest_repeats = 8;

bool is_worth_a_stage(const Structure& stage, const ir::Expr& reduction) {
  Axes used, unused;
  for (size_t axis = 0; axis < stage.stage.axes.size(); ++axis)
    (ir::uses(reduction, stage.stage.axes[axis].var) ? used : unused).push_back(axis);
  if (without(used, stage.spatial).empty()) return true;

  // Inside the stage's own reduction, it has a result for each term.
  const auto is_as_large = [&](const Read& read) {
    return without(used, read.axes).empty() && !read.is_gather() && stage.points(used) <= read.elements;
  };
  // A run-time size may be far larger than a typical one.
  const bool may_grow = !stage.is_known(used) && stage.points(unused) < fewest_repeats;
  return std::ranges::any_of(stage.reads, is_as_large) ||
         (stage.points(used) <= modest_elements && !may_grow);
}

void extract_from(Schedule& schedule, const Tensor& tensor) {
  for (int number = 0;;) {
    const ir::Stage stage = without_own_serial_reduction(*ir::producer_of(schedule.plan(), tensor.buffer()));
    const ir::Exprs reductions = is_free(stage) ? serial_reductions(stage) : ir::Exprs{};
    if (number >= std::ssize(reductions)) return;
    if (!is_long(reductions[number]) || !is_worth_a_stage(Structure(schedule, stage), reductions[number])) {
      ++number;
      continue;
    }
    try {
      extract_from(schedule, schedule.extract_reduction(tensor, number));
    } catch (const ScheduleError&) {
      ++number;  // it stays where it is
    }
  }
}

}  // namespace

void extract_reductions(Schedule& schedule) {
  for (const Tensor& tensor : schedule.stages()) extract_from(schedule, tensor);
}

}  // namespace lanewise::dsl
