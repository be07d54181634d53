#include "tests/fuzz/trial.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/lower/lower.h"
#include "dsl/recipes/recipes.h"
#include "ir/support/error.h"
#include "targets/build/build.h"
#include "targets/build/completion.h"
#include "tests/fuzz/fused_products.h"
#include "tests/fuzz/online/problems.h"
#include "tests/fuzz/online/steps.h"
#include "tests/fuzz/products.h"
#include "tests/fuzz/programs/problems.h"
#include "tests/fuzz/programs/steps.h"
#include "tests/fuzz/steps/tactics.h"
#include "tests/fuzz/steps/work.h"

namespace lanewise::fuzz {
namespace {

using testing::Placement;

/// The work that steps may add, and the most that is interpreted.
constexpr double spare_work = 1e6, most_work = 3e7, most_online_work = 3e8;

bool is_program(uint64_t seed) { return seed >= first_program_seed; }
bool is_product(uint64_t seed) {
  return !is_program(seed) && (seed % 16 == 15 || seed >= first_product_seed);
}

/// A quarter of the products are chained, and an eighth are routed.
bool is_chained(uint64_t seed) { return (seed + seed / 16) % 4 == 0; }

Problem draw_any_product(uint64_t seed, Random& random) {
  if (is_chained(seed)) return draw_chained_product(random);
  return (seed + seed / 16) % 8 == 1 ? draw_routed_product(random) : draw_product(random);
}

Problem draw_any_problem(uint64_t seed, Style style, Random& random) {
  const Scale scale = style == Style::large ? Scale::large : Scale::small;
  if (is_program(seed)) return draw_program(random);
  if (seed >= first_online_seed) return draw_online_problem(random, scale);
  if (is_product(seed)) return draw_any_product(seed, random);
  return draw_problem(random, scale);
}

Style draw_style(uint64_t seed, Random& random) {
  const int choice = random.below(100);
  const bool is_online = seed >= first_online_seed;
  if (choice < 6 && !is_program(seed) && (is_online || !is_product(seed))) return Style::large;
  if (is_online) return choice < 18 ? Style::automatic : choice < 45 ? Style::knobs : Style::steps;
  return choice < 22 ? Style::automatic : choice < 34 ? Style::knobs : Style::steps;
}

std::string target_of(const std::string& runner) {
  const bool has_prefix = runner.starts_with("simulate:") || runner.starts_with("build:");
  return has_prefix ? runner.substr(runner.find(':') + 1) : runner;
}

/// Mostly the two that most of the lowering is for, and else a vendor and then one of its machines.
std::string draw_target(Random& random) {
  if (random.percent(45)) return random.one_of({"cuda:sm_90", "cuda:sm_90", "rocm:gfx942"});
  const char* vendor = random.one_of({"cuda:", "rocm:", "opencl:"});
  std::vector<std::string> names = target_names();
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(vendor); });
  return random.one_of(names);
}

void lower_each_variant(const Schedule& schedule, const Machine& machine) {
  targets::Completion completion(schedule, machine);
  for (const ir::Assumptions& variant : codegen::variants(completion.plan())) completion.lower(variant);
}

/// Only lowering may refuse an accepted schedule: a back end's or a driver's BuildError is a failure.
bool is_past_a_limit(const Schedule& schedule, const Machine& machine) try {
  lower_each_variant(schedule, machine);
  return false;
} catch (const BuildError&) {
  return true;
}

/// This also shows that the refused steps left nothing behind.
std::string check_replay(const Schedule& schedule) {
  Schedule replayed = schedule.unscheduled();
  replayed.replay(Trace::from_json(schedule.trace().to_json()));
  const std::string original = schedule.str(), again = replayed.str();
  if (again == original) return "";
  return fmt::format("its trace replays as another schedule\n{}\ninstead of\n{}", again, original);
}

}  // namespace

const char* name_of(Style style) {
  return std::array{"drawn steps", "automatic", "drawn knobs", "large"}[static_cast<int>(style)];
}

Trial::Trial(uint64_t seed)
    : seed_(seed),
      random_(Random(seed).bits()),
      style_(draw_style(seed, random_)),
      problem_(draw_any_problem(seed, style_, random_)),
      placement_(random_.percent(20) ? random_.one_of({Placement::misaligned, Placement::strided})
                                     : Placement::packed),
      unscheduled_(problem_.schedule()),
      session_(unscheduled_),
      judge_(problem_, placement_) {
  if (style_ != Style::steps) return;
  if (is_product(seed)) {
    const auto draw = seed >= first_online_seed ? draw_online_steps
                      : is_chained(seed)        ? draw_chained_product_steps
                                                : draw_product_steps;
    draw(problem_, session_, random_);
    return;
  }
  session_ = Session(unscheduled_,
                     [this, most = work_of(unscheduled_, problem_.sizes) + spare_work](
                         const Schedule& schedule) { return work_of(schedule, problem_.sizes) <= most; });
  (is_program(seed) ? draw_program_steps : draw_steps)(session_, random_);
}

void Trial::drop(const std::set<int>& steps) {
  Session shorter(unscheduled_);
  for (int n = 0; n < std::ssize(session_.steps()); ++n) {
    if (!steps.contains(n)) shorter.replay(session_.steps()[n], n);
  }
  session_ = shorter;
}

Schedule Trial::schedule_for(const Machine& machine) const {
  Schedule schedule = session_.schedule();
  if (style_ != Style::knobs) return schedule;
  // Which knobs are asked for depends on earlier choices, so those that a round uncovers are drawn in the
  // next.
  Random random = random_;
  Settings settings;
  for (int round = 0; round < 3; ++round) {
    Knobs knobs(settings);
    schedule = dsl::apply_recipes(unscheduled_, machine, knobs, {problem_.precision});
    const size_t known = settings.size();
    for (const Knobs::Knob& knob : knobs.asked())
      settings.emplace(knob.name, random.percent(65) ? random.one_of(knob.options) : knob.chosen);
    if (settings.size() == known) break;
  }
  return schedule;
}

std::string Trial::resolved(const std::string& runner) const {
  if (runner != "simulate" && runner != "build") return runner;
  Random random(seed_);
  std::string target = draw_target(random);
  while (problem_.uses_f64 && !machine_of(target).has_f64) target = draw_target(random);
  return runner + ":" + target;
}

Verdict Trial::judge_on(const std::string& runner) {
  using enum Verdict::Kind;
  const std::string target = target_of(runner);
  const Machine machine = machine_of(target);
  if (problem_.uses_f64 && !machine.has_f64) return {past_a_limit, runner, "the machine has no f64"};
  const Schedule schedule = schedule_for(machine);
  try {
    const Schedule complete = dsl::apply_recipes(schedule, machine);
    const bool simulates = runner.starts_with("simulate:");
    if (runner.starts_with("build:") || style_ == Style::large ||
        (simulates &&
         work_of(complete, problem_.sizes) > (seed_ >= first_online_seed ? most_online_work : most_work))) {
      simulates ? lower_each_variant(schedule, machine) : static_cast<void>(build(schedule, target));
      return {only_built, runner};
    }
    const std::string fault = judge_.check(schedule, complete, runner);
    return {fault.empty() ? right : wrong, runner, fault};
  } catch (const BuildError& error) {
    const bool chose_nothing = schedule.trace().steps.empty();
    return {!chose_nothing && is_past_a_limit(schedule, machine) ? past_a_limit : wrong, runner,
            error.what()};
  }
}

Verdict Trial::judge(const std::vector<std::string>& runners) {
  using enum Verdict::Kind;
  std::string runner;
  try {
    if (const std::string fault = check_replay(session_.schedule()); !fault.empty())
      return {wrong, "", fault};
    std::optional<Verdict> best;
    for (const std::string& asked : runners) {
      Verdict verdict = judge_on(runner = resolved(asked));
      if (verdict.kind == past_a_limit && asked == "simulate")
        verdict = judge_on(runner = "simulate:cuda:sm_90");
      if (verdict.kind == wrong) return verdict;
      if (!best || verdict.kind < best->kind) best = verdict;
    }
    return best.value();
  } catch (const std::exception& error) {
    return {wrong, runner, error.what()};
  }
}

std::string Trial::reproducer(const std::string& runner) const {
  return fmt::format("# seed {} on {}: {}; sizes {}; {} data in {} arrays{}\n{}\n{}", seed_, resolved(runner),
                     name_of(style_), problem_.sizes, name_of(problem_.flavour),
                     std::array{"packed", "misaligned", "strided"}[static_cast<int>(placement_)],
                     problem_.options.in_place.empty() ? "" : ", in place", unscheduled_.str(),
                     schedule_for(machine_of(target_of(resolved(runner)))).trace().str());
}

}  // namespace lanewise::fuzz
