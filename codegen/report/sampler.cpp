#include "codegen/report/sampler.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <utility>

#include "codegen/analysis/leak_flag.h"
#include "codegen/analysis/queries.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/report/operations.h"
#include "codegen/report/requests.h"
#include "codegen/report/wave_values.h"
#include "ir/matrix_statements.h"
#include "ir/nest/choose_instruction.h"
#include "ir/visit.h"

namespace lanewise::codegen::report {
namespace {

using namespace ir;

constexpr int most_waves = 64;               // only a block that runs as a cluster has more
constexpr int64_t requests_per_wave = 2048;  // or one of each access, if that is more
constexpr int64_t most_repeats = 64;         // of one statement

/// A statement, with what stays the same each time that it runs.
struct Step {
  struct Site {
    size_t tally;
    Buffer buffer;
    Expr index, predicate;
    double whole_requests = 0;  // if not 0, one thread has TMA make so many
  };

  Stmt statement;
  std::vector<Site> sites;
  Operations operations;  // these three for each thread
  double matrix_operations = 0, matrix_work = 0;
  std::vector<int64_t> phases;  // of a loop: the trips from which on it runs other statements
  std::vector<std::vector<Step>> bodies;
  double inner_trips = 1;  // the most times that its bodies run a statement, roughly
};

class Sampler {
 public:
  Sampler(const Launch& launch, const Machine& machine, HostValues host, int64_t cache_bytes)
      : launch_(launch), machine_(machine), host_(std::move(host)), cache_bytes_(cache_bytes) {
    steps_ = host_value(launch.steps, host_);
    host_[launch.step] = steps_ / 2;
    for (const auto& [var, value] : launch.parameters) {
      if (is_index(value)) host_[var] = host_value(value, host_);
    }
    body_ = steps_of(launch.body);
  }

  Sample run() {
    std::array<int64_t, 3> grid{};
    auto launched = static_cast<double>(std::max<int64_t>(steps_, 0));
    for (int axis = 0; axis < 3; ++axis) {
      grid[axis] = std::max<int64_t>(host_value(launch_.grid[axis], host_), 0);
      launched *= static_cast<double>(grid[axis]);
    }
    // The waves of a block differ: some fill a tile's last rows, store a result, or feed TMA. So
    // each is followed, in a block of its own. Where there are too many, the first still stands for no other.
    const int waves = static_cast<int>(ceil_div(int64_t{launch_.threads()}, int64_t{machine_.wave_size}));
    const int others = std::min(waves, most_waves) - 1;
    for (int n = 0; n <= others && launched > 0; ++n) {
      std::array<int64_t, 3> block{};
      for (int axis = 0; axis < 3; ++axis)
        block[axis] = static_cast<int64_t>(static_cast<double>(grid[axis] - 1) * (n + 1) / (others + 2));
      run_wave(block, n == 0 ? 0 : n * (waves - 1) / others,
               n == 0 ? launched : launched * (waves - 1) / others);
    }
    return {RequestTally::summarise(tallies_, machine_),
            operations_,
            barriers_per_trip_,
            f64_operations_,
            matrix_operations_,
            matrix_work_};
  }

 private:
  void add_site(Step& step, const Buffer& buffer, const Expr& index, const Expr& predicate, Type type,
                bool is_store) {
    const auto* copy = as<AsyncCopy>(step.statement);
    const bool is_async = as<TmaCopy>(step.statement) != nullptr ||
                          (copy != nullptr && (is_store || buffer == copy->source->buffer));
    step.sites.push_back({tallies_.size(), buffer, index, predicate});
    tallies_.emplace_back(SampledAccess{{.launch = launch_.name,
                                         .tensor = buffer->tensor,
                                         .buffer = buffer->name,
                                         .space = buffer->space,
                                         .is_store = is_store,
                                         .is_async = is_async,
                                         .width_bytes = type.bytes()},
                                        buffer});
    if (buffer->space != Space::local) ++memory_sites_;
  }

  /// With the variables of the kernel itself at 0.
  [[nodiscard]] int64_t typical_trips(const For& loop) const {
    return can_evaluate(loop.extent) ? std::max<int64_t>(host_value(loop.extent, host_), 1) : 1;
  }

  /// A sliding window stores nothing until it is full, for example. Trips from there on are no sample of
  /// those before.
  static std::vector<int64_t> phases_of(const For& loop) {
    constexpr size_t most_phases = 4;
    std::set<int64_t> starts;
    for (const Stmt& s : statements(loop.body)) {
      const auto* choice = as<If>(s);
      for (const Expr& condition : choice != nullptr ? conjuncts(choice->condition) : Exprs{}) {
        const std::optional<LinearComparison> comparison = linear_comparison(condition, loop.var);
        const std::optional<int64_t> rest = comparison ? as_integer(comparison->rest) : std::nullopt;
        if (rest && comparison->coefficient < 0 && starts.size() < most_phases)
          starts.insert(floor_div(*rest, -comparison->coefficient) + 1);
      }
    }
    return {starts.upper_bound(0), starts.end()};
  }

  /// False unless it is a statement whose Loads only name places.
  bool add_unit_work(Step& step) {
    return match(
        step.statement,
        [&](const MatrixMultiply& multiply) {
          const MatrixShape& shape = *multiply.instruction;
          step.matrix_operations = 2.0 * shape.c.fragment.slots() * shape.k;
          step.matrix_work = step.matrix_operations * ir::cost_of_product(machine_, shape.a.type);
          return true;
        },
        [&](const TmaCopy& copy) {
          const Type chunk = {copy.tensor->dtype(), widest_lanes(copy.tensor->dtype())};
          const BoxElement element = element_of(copy, lane_ * chunk.lanes);
          add_site(step, copy.tensor->buffer, element.in_tensor, element.exists, chunk, copy.is_store);
          step.sites.back().whole_requests = static_cast<double>(elements_of(copy)) / chunk.lanes /
                                             machine_.wave_size / (copy.issuer < 0 ? 1 : launch_.cluster);
          return true;
        },
        [](const WgmmaSync&) { return true; }, [](const Mbarrier&) { return true; },
        [](const TmaStoreWait&) { return true; }, [](const auto&) { return false; });
  }

  std::vector<Step> steps_of(const Stmt& body) {
    std::vector<Step> steps;
    OperationCounter counter;
    for (const Stmt& s : statements(body)) {
      Step& step = steps.emplace_back(Step{.statement = s, .operations = counter.count(s)});
      if (const auto* loop = as<For>(s)) step.phases = phases_of(*loop);
      if (add_unit_work(step)) continue;
      const auto* copy = as<AsyncCopy>(s);
      ExprSet seen;
      for (const Expr& operand : operands_of(s)) {
        if (is_index(operand) && !operand->reads_memory) continue;
        for_each_node(operand, [&](const Expr& e) {
          if (!seen.insert(e).second) return;
          if (e->op != Op::Load) return;
          add_site(step, e->buffer, e->indices()[0],
                   copy ? e->predicate() && copy->predicate : e->predicate(), e->type, false);
        });
      }
      if (copy != nullptr)
        add_site(step, copy->buffer, copy->indices[0], copy->predicate, copy->source->type, true);
      if (const auto* store = as<Store>(s)) {
        add_site(step, store->buffer, store->indices[0], store->predicate, store->value->type, true);
      }
      if (const auto* atomic = as<Atomic>(s); atomic != nullptr && atomic->op != AtomicOp::await) {
        add_site(step, atomic->buffer, atomic->indices[0], atomic->predicate, atomic->value->type,
                 atomic->op != AtomicOp::load);
      }
      for (const Stmt& child : as<Block>(s) != nullptr ? Stmts{s} : children_of(s)) {
        for (const Step& inner : step.bodies.emplace_back(steps_of(child))) {
          const auto* loop = as<For>(inner.statement);
          const int64_t trips = loop != nullptr ? typical_trips(*loop) : 1;
          step.inner_trips = std::max(step.inner_trips, inner.inner_trips * static_cast<double>(trips));
        }
      }
    }
    return steps;
  }

  void run_wave(const std::array<int64_t, 3>& block, int wave, double weight) {
    const int first = wave * machine_.wave_size;
    const int lanes = std::min(machine_.wave_size, launch_.threads() - first);
    values_ = WaveValues(lanes);
    LaneValues numbers(lanes);
    std::iota(numbers.begin(), numbers.end(), 0);
    values_.define(lane_, std::move(numbers));
    cache_.emplace(cache_bytes_ / machine_.sector_bytes);
    for (const auto& [var, value] : host_) values_.define(var, value);
    for (int axis = 0, below = 1; axis < 3; below *= launch_.block[axis++]) {
      LaneValues ids(lanes);
      for (int lane = 0; lane < lanes; ++lane) ids[lane] = (first + lane) / below % launch_.block[axis];
      values_.define(launch_.thread_ids[axis], std::move(ids));
      values_.define(launch_.block_ids[axis], block[axis]);
    }
    run(body_, Mask(lanes, true), weight,
        std::clamp<int64_t>(requests_per_wave / (memory_sites_ + 1), 1, most_repeats));
  }

  void request(const Step::Site& site, const Mask& mask, double weight) {
    RequestTally& tally = tallies_[site.tally];
    if (site.buffer->space == Space::local) return tally.add({}, weight, machine_, *cache_);
    const Mask active = values_.where(mask, site.predicate);
    if (std::ranges::count(active, true) == 0) return;
    const auto [index, is_scattered] = values_.offsets(site.index);
    if (is_scattered) tally.mark_as_gather();
    std::vector<std::optional<int64_t>> addresses(mask.size());
    for (size_t lane = 0; lane < mask.size(); ++lane) {
      if (!active[lane]) continue;
      addresses[lane] = static_cast<uint64_t>(index[lane]) * size_of(site.buffer->dtype);
    }
    tally.add(addresses, weight, machine_, *cache_);
  }

  void run_loop(const Step& step, const For& loop, const Mask& mask, double weight, int64_t repeats) {
    LaneValues extents = values_(loop.extent);
    extents.resize(mask.size(), 1);
    int64_t longest = 0, start = 0;
    for (size_t lane = 0; lane < mask.size(); ++lane)
      longest = std::max(longest, mask[lane] ? extents[lane] : 0);
    for (size_t phase = 0; start < longest; ++phase) {
      const int64_t end = phase < step.phases.size() ? std::min(step.phases[phase], longest) : longest;
      run_trips(step, extents, start, end, mask, weight, repeats);
      start = end;
    }
  }

  /// Inner loops get the repeats first, since whole sweeps show what stays in the cache. A run of trips that
  /// is cut short keeps its middle ones, which are typical of a triangle too.
  void run_trips(const Step& step, const LaneValues& extents, int64_t start, int64_t end, const Mask& mask,
                 double weight, int64_t repeats) {
    const For& loop = *as<For>(step.statement);
    const int64_t longest = end - start;
    const auto affordable = static_cast<int64_t>(static_cast<double>(repeats) / step.inner_trips);
    const int64_t trips = std::clamp<int64_t>(affordable, 1, longest),
                  first = start + (longest - trips) / 2 / trips * trips;
    const double scale = static_cast<double>(longest) / static_cast<double>(trips);
    const int outer_barriers = std::exchange(barriers_, 0);
    for (int64_t trip = first; trip < first + trips; ++trip) {
      Mask active = mask;
      for (size_t lane = 0; lane < mask.size(); ++lane) active[lane] = mask[lane] && trip < extents[lane];
      const size_t mark = values_.mark();
      values_.define(loop.var, trip);
      run(step.bodies[0], active, weight * scale, repeats / trips);
      values_.forget_since(mark);
    }
    if (const double total = barriers_ * weight * scale; total > most_barriers_) {
      most_barriers_ = total;
      barriers_per_trip_ = static_cast<int>(ceil_div(int64_t{barriers_}, trips * loop.trips_in_body));
    }
    barriers_ = outer_barriers;
  }

  void run(const std::vector<Step>& steps, const Mask& mask, double weight, int64_t repeats) {
    const auto active = static_cast<double>(std::ranges::count(mask, true));
    if (active == 0) return;
    const size_t mark = values_.mark();
    for (const Step& step : steps) {
      operations_ += step.operations.all * active * weight;
      f64_operations_ += step.operations.in_f64 * active * weight;
      matrix_operations_ += step.matrix_operations * active * weight;
      matrix_work_ += step.matrix_work * active * weight;
      for (const Step::Site& site : step.sites) {
        site.whole_requests > 0 ? request(site, Mask(mask.size(), true), weight * site.whole_requests)
                                : request(site, mask, weight);
      }
      match(
          step.statement, [&](const Let& let) { values_.let(let.var, let.value); },
          [&](const Barrier&) { ++barriers_; },
          [&](const Block&) { run(step.bodies[0], mask, weight, repeats); },
          [&](const For& loop) { run_loop(step, loop, mask, weight, repeats); },
          [&](const If& choice) {
            const Expr condition =
                choice.condition->reads_memory ? without_leaks_(choice.condition) : choice.condition;
            run(step.bodies[0], values_.where(mask, condition), weight, repeats);
            run(step.bodies[1], values_.where(mask, condition, false), weight, repeats);
          },
          [](const auto&) {});
    }
    values_.forget_since(mark);
  }

  const Launch& launch_;
  const Machine& machine_;
  Expr lane_ = loop_variable("lane", machine_.wave_size);
  Rewriter without_leaks_{[](const Expr& e) { return is_leak_flag(e) ? boolean(false) : e; }};
  HostValues host_;
  int64_t cache_bytes_, steps_ = 1, memory_sites_ = 0;
  std::vector<RequestTally> tallies_;
  std::vector<Step> body_;

  WaveValues values_{0};
  std::optional<WaveCache> cache_;
  double operations_ = 0, f64_operations_ = 0, matrix_operations_ = 0, matrix_work_ = 0, most_barriers_ = 0;
  int barriers_ = 0, barriers_per_trip_ = 0;
};

}  // namespace

int64_t host_value(const Expr& index, const HostValues& values) {
  return evaluate(index, [&](const Expr& var) {
    const auto found = values.find(var);
    return found == values.end() ? 0 : found->second;
  });
}

Sample sample(const Launch& launch, const Machine& machine, const HostValues& values, int64_t cache_bytes) {
  return Sampler(launch, machine, values, cache_bytes).run();
}

}  // namespace lanewise::codegen::report
