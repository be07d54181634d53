#include "tests/fuzz/trial.h"

#include <fmt/ranges.h>

#include <cmath>

#include "codegen/lower/lower.h"
#include "dsl/recipes/recipes.h"
#include "ir/nest/nest.h"
#include "ir/support/error.h"
#include "ir/visit.h"
#include "targets/build/build.h"
#include "tests/fuzz/products.h"
#include "tests/fuzz/tactics.h"

namespace lanewise::fuzz {
namespace {

using testing::Placement;

/// Only lowering may refuse an accepted schedule: a back end's or a driver's BuildError is a failure.
std::optional<std::string> limit_passed(const Schedule& schedule, std::string_view runner) {
  for (const std::string_view prefix : {"simulate:", "build:"}) {
    if (runner.starts_with(prefix)) runner.remove_prefix(prefix.size());
  }
  const Machine machine = machine_of(runner);
  try {
    const Schedule complete = dsl::apply_recipes(schedule, machine);
    for (const ir::Assumptions& variant : codegen::variants(complete.plan())) {
      codegen::lower(complete.plan(), machine, variant);
    }
  } catch (const BuildError& error) {
    return error.what();
  } catch (const Error&) {
    return std::nullopt;
  }
  return std::nullopt;
}

using Sizes = std::map<std::string, int64_t>;

/// Tiles far larger than their tensors, one inside another, can take hours to interpret.
constexpr double spare_work = 3e6;

/// The expression nodes that one thread of each block evaluates.
double work_of(const ir::Stmt& s, double threads, const Sizes& sizes) {
  const auto extent_of = [&](const ir::Expr& var) {
    const int64_t extent =
        ir::evaluate(var->var->extent, [&](const ir::Expr& size) { return sizes.at(size->var->name); });
    return static_cast<double>(std::max<int64_t>(extent, 1));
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

bool is_product(uint64_t seed) { return seed % 16 == 15 || seed >= first_product_seed; }

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

}  // namespace

Trial::Trial(uint64_t seed)
    : random_(seed),
      problem_(is_product(seed) ? draw_product(random_) : draw_problem(random_)),
      unscheduled_(problem_.arguments, problem_.options),
      session_(
          unscheduled_,
          [sizes = problem_.sizes, most = work_of(unscheduled_, problem_.sizes) + spare_work,
           seed](const Schedule& schedule) { return is_product(seed) || work_of(schedule, sizes) <= most; }),
      options_{.sizes = problem_.sizes, .runners = {}, .seed = seed, .tolerance = 0} {
  if (random_.percent(20)) options_.placement = random_.one_of({Placement::misaligned, Placement::strided});
  options_.in_place = !problem_.options.in_place.empty();
  const auto& first = std::get<Tensor>(problem_.arguments.front());
  if (random_.percent(10) && is_float(first.dtype())) {
    options_.inputs[first.name()] = [](int64_t n) {
      return n % 37 == 5 ? NAN : static_cast<double>(n * n % 11) - 5;
    };
  }
  is_product(seed) ? draw_product_steps(problem_, session_, random_) : draw_steps(session_, random_);
}

Schedule Trial::without(const std::set<int>& dropped) const {
  if (dropped.empty()) return session_.schedule();
  Session shorter(unscheduled_);
  for (int n = 0; n < std::ssize(session_.steps()); ++n) {
    if (!dropped.contains(n)) shorter.replay(session_.steps()[n], n);
  }
  return shorter.schedule();
}

Verdict Trial::judge(const Schedule& schedule, const testing::Runners& runners) const try {
  // This also shows that the refused steps left nothing behind.
  Schedule replayed = unscheduled_;
  replayed.replay(Trace::from_json(schedule.trace().to_json()));
  if (const std::string original = schedule.str(), again = replayed.str(); again != original) {
    return {Verdict::Kind::wrong, "",
            fmt::format("its trace replays as another schedule\n{}\ninstead of\n{}", again, original)};
  }
  Verdict verdict;
  testing::CheckOptions options = options_;
  for (const std::string& runner : runners) {
    options.runners = {runner};
    const ::testing::AssertionResult result = testing::is_correct(schedule, options);
    if (result) continue;
    const std::optional<std::string> limit = limit_passed(schedule, runner);
    if (!limit) return {Verdict::Kind::wrong, runner, first_line(result.message())};
    verdict = {Verdict::Kind::past_a_limit, runner, first_line(*limit)};
  }
  return verdict;
} catch (const std::exception& error) {
  return {Verdict::Kind::wrong, "", error.what()};
}

std::string Trial::reproducer(const Schedule& schedule) const {
  return fmt::format("# sizes {}; {} arrays{}{}\n{}\n{}", problem_.sizes,
                     std::array{"packed", "misaligned", "strided"}[static_cast<int>(options_.placement)],
                     options_.in_place ? ", in place" : "", options_.inputs.empty() ? "" : ", with NaN",
                     unscheduled_.str(), schedule.trace().str());
}

}  // namespace lanewise::fuzz
