#include "tests/fuzz/steps/work.h"

#include <algorithm>
#include <cmath>

#include "ir/nest/nest.h"
#include "ir/visit.h"

namespace lanewise::fuzz {
namespace {

/// An extent from data that only its type bounds is short wherever it is run.
constexpr int64_t unbounded = 1 << 30, usual_length = 8;

/// The expression nodes that one thread of each block evaluates.
double work_of(const ir::Stmt& s, double threads, const Sizes& sizes) {
  const auto extent_of = [&](const ir::Expr& var) {
    const int64_t extent =
        ir::evaluate(var->var->extent, [&](const ir::Expr& size) { return sizes.at(size->var->name); });
    return static_cast<double>(extent >= unbounded ? usual_length : std::max<int64_t>(extent, 1));
  };
  const ir::Stmts children = ir::children_of(s);
  double work = 0;
  if (children.empty()) ir::for_each_node(s, [&](const ir::Expr&) { ++work; });
  for (const ir::Stmt& child : children) work += work_of(child, threads, sizes);
  if (const auto* copy = ir::as<ir::Copy>(s)) {
    double elements = 1;
    for (const ir::Expr& coordinate : copy->coordinates) elements *= extent_of(coordinate);
    return work * std::ceil(elements / threads);
  }
  const auto* loop = ir::as<ir::For>(s);
  const bool repeats = loop != nullptr && (loop->kind != ir::LoopKind::bound || is_block_axis(loop->axis));
  return repeats ? work * extent_of(loop->var) : work;
}

}  // namespace

double work_of(const Schedule& schedule, const Sizes& sizes) {
  const ir::PlanIndex plan(schedule.plan());
  double work = 0;
  for (const ir::Stage& stage : schedule.plan().stages) {
    if (stage.attachment) continue;
    const ir::Nest nest = ir::build_nest(plan, stage, 64);
    const double threads = 1.0 * nest.block[0] * nest.block[1] * nest.block[2];
    work += threads * work_of(nest.body, threads, sizes);
  }
  return work;
}

}  // namespace lanewise::fuzz
