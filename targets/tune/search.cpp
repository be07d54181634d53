#include "targets/tune/search.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <set>
#include <unordered_map>

#include "ir/support/error.h"

namespace lanewise::targets {
namespace {

// A cost is the logarithm of a time, so the effects of independent knobs add up.
constexpr double failed_cost = 100;
constexpr double failure_effect = 1;
constexpr double hoped_effect = -0.2;        // of an option that has not been tried
constexpr double later_option_cost = 0.002;  // breaks ties, and deals a batch out among the knobs
constexpr size_t candidates_per_jump = 8;

using Choice = std::pair<std::string, int64_t>;

/// A point of the space that the function has been called for.
struct Point {
  std::vector<Knobs::Knob> knobs;
  Settings changed;
  std::optional<double> cost;       // open until it is measured
  const Point* original = nullptr;  // an earlier point with the same trace

  [[nodiscard]] std::optional<double> known_cost() const {
    return original != nullptr ? original->cost : cost;
  }
};

/// A change of one knob.
struct Move {
  const Point* from = nullptr;
  const Knobs::Knob* knob = nullptr;
  size_t option = 0;
  double expected_cost = 0;
  bool is_taken = false;

  [[nodiscard]] Choice choice() const { return {knob->name, knob->options[option]}; }
  [[nodiscard]] Settings settings() const {
    Settings result = from->changed;
    result.erase(knob->name);
    if (option > 0) result.insert(choice());
    return result;
  }
};

class Search {
 public:
  Search(const ScheduleFunction& function, const SearchOptions& options)
      : function_(function), options_(options), random_(options.seed) {}

  bool run() {
    visit({});
    for (const Settings& start : options_.starts) visit(start);
    while (true) {
      while (has_room() && !moves_.empty()) take_moves();
      if (batch_.empty()) return moves_.empty();
      measure();
      jump();
    }
  }

 private:
  bool has_room() {
    is_stopped_ = is_stopped_ || options_.should_stop();
    return !is_stopped_ && batch_.size() < options_.batch;
  }

  /// Returns null for a point that was visited before.
  const Point* visit(const Settings& wanted) {
    if (!asked_.insert(wanted).second) return nullptr;
    Knobs knobs(wanted);
    std::optional<Schedule> schedule;
    std::string refusal;
    try {
      schedule = function_(knobs);
    } catch (const Error& error) {
      refusal = error.what();
    }
    Settings settings, changed;
    for (const Knobs::Knob& knob : knobs.asked()) {
      settings[knob.name] = knob.chosen;
      if (knob.chosen != knob.options[0]) changed[knob.name] = knob.chosen;
    }
    if (!visited_.insert(changed).second) return nullptr;

    Point& point = points_.emplace_back(Point{knobs.asked(), changed});
    for (const Knobs::Knob& knob : point.knobs) {
      for (size_t option = 0; option < knob.options.size(); ++option) {
        if (knob.options[option] != knob.chosen) moves_.push_back({&point, &knob, option});
      }
    }
    if (!schedule) {
      point.cost = failed_cost;
      options_.refused(settings, refusal);
    } else if (const auto [first, is_new] = by_trace_.emplace(identity_of(*schedule), &point); is_new) {
      batch_.push_back({settings, changed, *schedule});
      waiting_.push_back(&point);
    } else {
      point.original = first->second;
    }
    return &point;
  }

  /// A knob may change the computes as well as the steps.
  static std::string identity_of(const Schedule& schedule) {
    return schedule.trace().str() + schedule.unscheduled().str();
  }

  [[nodiscard]] double effect(const Choice& choice, double unknown) const {
    const auto found = effects_.find(choice);
    return found != effects_.end() ? found->second : unknown;
  }
  [[nodiscard]] double present_effect(const Knobs::Knob& knob) const {
    return effect({knob.name, knob.chosen}, 0);
  }

  /// One pass over the moves, best first. It makes each choice once, so that a batch learns as much as it
  /// can.
  void take_moves() {
    for (Move& move : moves_) {
      move.expected_cost = move.from->known_cost().value_or(failed_cost / 2) - present_effect(*move.knob) +
                           effect(move.choice(), move.option == 0 ? 0 : hoped_effect) +
                           later_option_cost * static_cast<double>(move.option);
    }
    std::ranges::sort(moves_, {}, &Move::expected_cost);
    std::set<Choice> made;
    for (size_t n = 0, count = moves_.size(); n < count && has_room(); ++n) {
      const Move move = moves_[n];
      if (made.contains(move.choice())) continue;
      moves_[n].is_taken = true;
      if (const Point* reached = visit(move.settings())) {
        made.insert(move.choice());
        lessons_.emplace_back(move, reached);
      }
    }
    std::erase_if(moves_, [](const Move& move) { return move.is_taken; });
  }

  void measure() {
    const std::vector<std::optional<double>> times = options_.measure(batch_);
    for (size_t n = 0; n < waiting_.size(); ++n) {
      const std::optional<double>& time = times.at(n);
      waiting_[n]->cost = time ? std::log(std::max(*time, 1e-12)) : failed_cost;
      if (best_ == nullptr || waiting_[n]->cost < best_->cost) best_ = waiting_[n];
    }
    // What was learnt nearest to the best point is written last.
    for (auto lesson = lessons_.rbegin(); lesson != lessons_.rend(); ++lesson)
      learn(lesson->first, *lesson->second);
    batch_.clear();
    waiting_.clear();
    lessons_.clear();
  }

  void learn(const Move& move, const Point& reached) {
    const double before = move.from->known_cost().value_or(failed_cost);
    const double after = reached.known_cost().value_or(failed_cost);
    if (before == failed_cost) return;
    const double change = after == failed_cost ? failure_effect : after - before;
    effects_[move.choice()] = present_effect(*move.knob) + change;
  }

  /// Makes every change that has helped at once, then random changes to two knobs of the best point.
  void jump() {
    const std::vector<Knobs::Knob>& knobs = best_->knobs;
    if (knobs.size() < 2 || !has_room()) return;
    Settings combined;
    for (const Knobs::Knob& knob : knobs) {
      combined[knob.name] = std::ranges::min(knob.options, {}, [&](int64_t option) {
        return option == knob.chosen ? present_effect(knob) - later_option_cost
                                     : effect({knob.name, option}, failed_cost);
      });
    }
    visit(combined);
    for (size_t n = 0; n < options_.batch / candidates_per_jump && has_room(); ++n) {
      Settings settings = best_->changed;
      for (int change = 0; change < 2; ++change) {
        const Knobs::Knob& knob = knobs[random_() % knobs.size()];
        settings[knob.name] = knob.options[random_() % knob.options.size()];
      }
      visit(settings);
    }
  }

  const ScheduleFunction& function_;
  const SearchOptions& options_;
  std::mt19937_64 random_;
  bool is_stopped_ = false;

  std::deque<Point> points_;
  const Point* best_ = nullptr;
  std::set<Settings> asked_, visited_;  // as passed to the function, and as it took them
  std::unordered_map<std::string, const Point*> by_trace_;
  std::vector<Move> moves_;           // not yet taken
  std::map<Choice, double> effects_;  // on the cost, against the other options of the same knob

  std::vector<Candidate> batch_;
  std::vector<Point*> waiting_;  // the point of each candidate
  std::vector<std::pair<Move, const Point*>> lessons_;
};

}  // namespace

bool search(const ScheduleFunction& function, const SearchOptions& options) {
  return Search(function, options).run();
}

}  // namespace lanewise::targets
