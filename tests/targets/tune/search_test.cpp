#include "targets/tune/search.h"

#include <cmath>
#include <random>
#include <set>

#include "ir/support/error.h"
#include "tests/support/errors.h"

namespace lanewise::targets {
namespace {

using Cost = std::function<std::optional<double>(const Settings&)>;

/// A schedule whose trace spells out `factors`.
Schedule split_by(std::vector<int64_t> factors) {
  const Tensor ramp = compute({1 << 20}, [](const Expr& i) { return cast(i, f32); }, "ramp");
  Schedule s({ramp});
  factors.insert(factors.begin(), infer);
  s.split(s.loops(ramp)[0], factors);
  return s;
}

struct Log {
  std::vector<Settings> measured;
  std::vector<std::string> refusals;
  bool is_exhausted = false;
};

Log run(const ScheduleFunction& function, const Cost& cost, size_t most = 10'000,
        SearchOptions options = {}) {
  Log log;
  options.measure = [&](const std::vector<Candidate>& batch) {
    std::vector<std::optional<double>> times;
    for (const Candidate& candidate : batch)
      times.push_back(cost(log.measured.emplace_back(candidate.settings)));
    return times;
  };
  options.refused = [&](const Settings& /*settings*/, const std::string& reason) {
    log.refusals.push_back(reason);
  };
  options.should_stop = [&] { return log.measured.size() >= most; };
  log.is_exhausted = search(function, options);
  return log;
}

std::optional<double> flat(const Settings& /*settings*/) { return 1; }

Schedule four_knobs(Knobs& knobs) {
  std::vector<int64_t> factors;
  for (const char* name : {"a", "b", "c", "d"})
    factors.push_back(knobs.choose(name, {1, 2, 3, 4, 5, 6, 7, 8}));
  return split_by(factors);
}

TEST(Search, VisitsEachPointOfADynamicSpaceOnce) {
  const auto function = [](Knobs& knobs) {
    const int64_t outer = knobs.choose("outer", {1, 2, 3});
    if (outer == 1) return split_by({outer});
    return split_by({outer, knobs.choose("inner", {outer, 5, 6})});
  };
  const Log log = run(function, flat);
  EXPECT_TRUE(log.is_exhausted);
  EXPECT_EQ(log.measured[0], (Settings{{"outer", 1}}));
  EXPECT_EQ(log.measured.size(), 7);
  EXPECT_EQ(std::set(log.measured.begin(), log.measured.end()).size(), 7);
}

TEST(Search, MeasuresATraceOnceHoweverItIsReached) {
  const auto function = [](Knobs& knobs) {
    knobs.choose("unused", {1, 2, 3, 4});
    return split_by({knobs.choose("a", {1, 2}) * knobs.choose("b", {1, 2})});
  };
  EXPECT_EQ(run(function, flat).measured.size(), 3);
}

TEST(Search, GoesOnPastIllegalAndUselessPoints) {
  const auto function = [](Knobs& knobs) {
    const int64_t a = knobs.choose("a", {1, 2}), b = knobs.choose("b", {1, 2, 3});
    if (a == 1 || b == 1) throw ScheduleError("too small");
    return split_by({a, b});
  };
  const Log log = run(function, [](const Settings& /*settings*/) { return std::nullopt; });
  EXPECT_TRUE(log.is_exhausted);
  EXPECT_EQ(log.measured.size(), 2);
  EXPECT_EQ(log.refusals, std::vector<std::string>(4, "too small"));
}

TEST(Search, PassesOtherExceptionsOn) {
  const auto function = [](Knobs& /*knobs*/) -> Schedule {
    throw std::out_of_range("a bug of the caller's");
  };
  testing::expect_error<std::out_of_range>([&] { run(function, flat); }, {"a bug of the caller's"});
}

TEST(Search, MeasuresTheDefaultsAndTheStartsEvenWhenItMustStop) {
  const Log log = run(four_knobs, flat, 0, {.starts = {{{"c", 5}, {"gone", 1}}}});
  EXPECT_FALSE(log.is_exhausted);
  ASSERT_EQ(log.measured.size(), 2);
  EXPECT_EQ(log.measured[1], (Settings{{"a", 1}, {"b", 1}, {"c", 5}, {"d", 1}}));
}

TEST(Search, FindsTheBestOfIndependentKnobsInFourBatches) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    std::mt19937_64 random(seed);
    Settings best;
    for (const char* name : {"a", "b", "c", "d"}) best[name] = static_cast<int64_t>(random() % 8 + 1);
    const auto cost = [&](const Settings& settings) {
      double time = 1;
      for (const auto& [name, value] : settings)
        time *= 1 + 0.1 * static_cast<double>(std::abs(value - best[name]));
      return time;
    };
    const Log log = run(four_knobs, cost, 64, {.batch = 16, .seed = seed});
    EXPECT_EQ(std::ranges::count(log.measured, best), 1) << "of 4096 points, with seed " << seed;
  }
}

TEST(Search, LeavesAPointThatNoSingleChangeImproves) {
  const auto cost = [](const Settings& settings) {
    const int64_t a = settings.at("a"), b = settings.at("b");
    if (a == 3 && b == 4) return 0.5;
    return 1 + 0.01 * static_cast<double>(a + b) +
           0.3 * static_cast<double>(settings.at("c") + settings.at("d"));
  };
  const Log log = run(four_knobs, cost, 200, {.batch = 16});
  EXPECT_TRUE(
      std::ranges::any_of(log.measured, [&](const Settings& settings) { return cost(settings) == 0.5; }));
}

}  // namespace
}  // namespace lanewise::targets
