#include "codegen/report/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/analysis/shared_tiles.h"
#include "codegen/report/format.h"

namespace lanewise::codegen::report {
namespace {

// Round figures that weigh one finding against another. None of them is shown as a prediction.
constexpr double middling_flops = 10e12, middling_bytes_per_second = 500e9;
constexpr int middling_processors = 40;
constexpr double passes_per_second = 2e9;  // through one processor's banks or first-level cache
constexpr double second_level_speedup = 2;
constexpr double negligible_share = 0.03;
constexpr double launch_seconds = 5e-6;

double bytes_per_second(const Machine& machine) {
  return machine.bytes_per_second > 0 ? machine.bytes_per_second : middling_bytes_per_second;
}

/// The longest step from a lane to the next.
int64_t lane_stride(const AccessReport& access) {
  int64_t longest = 0;
  for (size_t lane = 1; lane < access.lanes.size(); ++lane) {
    const auto &before = access.lanes[lane - 1], &here = access.lanes[lane];
    if (before && here) longest = std::max(longest, *here - *before);
  }
  return longest;
}

class Diagnosis {
 public:
  explicit Diagnosis(const Evidence& evidence)
      : in_(evidence),
        usage_(evidence.usage),
        machine_(evidence.machine),
        floors_(floors_of(usage_, machine_)) {
    for (const SampledAccess& access : in_.accesses) {
      narrowing(access);
      if (access.space == Space::shared) bank_conflicts(access);
      if (access.space == Space::global && !access.is_gather && !eviction(access) && !coalescing(access))
        reuse(access);
    }
    fall_backs();
    spills();
    accumulator_moves();
    occupancy();
    idle_hardware();
    many_launches();
    recomputations();
  }

  std::vector<Finding> findings;

 private:
  bool add(const char* kind, const std::string& tensor, double seconds_lost, std::string problem,
           std::string advice) {
    if (seconds_lost <= negligible_share * floors_.seconds()) return false;
    findings.push_back({kind, usage_.name, tensor, std::move(problem), std::move(advice), seconds_lost});
    return true;
  }

  [[nodiscard]] double seconds_for_passes(double passes) const {
    return passes / passes_per_second / (machine_.flops > 0 ? machine_.processors : middling_processors);
  }
  [[nodiscard]] double seconds_for_fetching(double bytes) const {
    return bytes / bytes_per_second(machine_) / second_level_speedup;
  }
  /// How much more traffic the arithmetic could hide.
  [[nodiscard]] double slack() const {
    return std::max(floors_.compute - std::max(floors_.memory, seconds_for_fetching(usage_.fetched_bytes)),
                    0.0);
  }

  void narrowing(const SampledAccess& access) {
    if (access.narrowed.empty()) return;
    const double needless =
        access.requests * (1 - static_cast<double>(access.width_bytes) / access.asked_bytes);
    add_always("narrowed", access.tensor, seconds_for_passes(needless),
               fmt::format("{} are {} bytes wide, not {}: {}.", subject(access), access.width_bytes,
                           access.asked_bytes, access.narrowed),
               narrowing_advice(access));
  }

  static std::string narrowing_advice(const SampledAccess& access) {
    if (access.space != Space::shared) {
      return "vectorize a loop that walks the last dimension in whole, aligned vectors, or stage the tensor "
             "with cache_shared. Its rows must be whole vectors too.";
    }
    if (has_users_layout(access.source)) {
      return "Give cache_shared no layout=, or a padding that is a multiple of the vector; its order= must "
             "put the vectorized dimension last.";
    }
    return "vectorize a loop that walks the tile's last dimension in whole, aligned vectors; order= of "
           "cache_shared says which dimension that is.";
  }

  void bank_conflicts(const SampledAccess& access) {
    add("bank conflict", access.tensor, seconds_for_passes(access.requests * access.conflicts_per_request),
        fmt::format("{} have {}-way bank conflicts: lanes are up to {} bytes apart.", subject(access),
                    access.bank_ways, lane_stride(access)),
        has_users_layout(access.source)
            ? fmt::format(
                  "Drop layout= from cache_shared({}, ...), so that a padding or a swizzle is chosen.",
                  access.tensor)
            : fmt::format("Try another order= in cache_shared({}, ...), or split so that the loop "
                          "bound to thread_x is the innermost part of its axis.",
                          access.tensor));
  }

  bool eviction(const SampledAccess& access) {
    return access.refetched_bytes > access.fetched_bytes / 4 && access.efficiency <= poor_efficiency &&
           add("evicted", access.tensor, access.refetched_bytes / bytes_per_second(machine_) - slack(),
               fmt::format("{} move {}, of which {} a second time: a request uses {} of its sectors, and "
                           "they leave the cache before the rest is wanted.",
                           subject(access), in_bytes(access.fetched_bytes), in_bytes(access.refetched_bytes),
                           percent(access.efficiency)),
               fmt::format(
                   "reorder so that the loop along the last dimension of {} is innermost, and vectorize it.",
                   access.tensor));
  }

  bool coalescing(const SampledAccess& access) {
    // A broadcast uses little of its sector, but no request can do with less than one.
    if (access.efficiency > poor_efficiency || access.sectors_per_request <= 2) return false;
    const double needless_lines = access.requests * access.lines_per_request * (1 - access.efficiency);
    const double unused_bytes = std::max(access.fetched_bytes - access.used_bytes, 0.0);
    return add(
        "uncoalesced", access.tensor,
        seconds_for_passes(needless_lines) + seconds_for_fetching(unused_bytes) - slack(),
        fmt::format("{} use {} of the {:.3g} sectors that a request touches: lanes are up to {} bytes apart.",
                    subject(access), percent(access.efficiency), access.sectors_per_request,
                    lane_stride(access)),
        coalescing_advice(access));
  }

  [[nodiscard]] std::string coalescing_advice(const SampledAccess& access) const {
    const auto is_its_tile = [&](const SampledAccess& other) {
      return other.space == Space::shared && other.tensor == access.tensor;
    };
    if (std::ranges::any_of(in_.accesses, is_its_tile)) {
      return fmt::format("split so that the rows of the shared tile of {} are at least {} bytes long.",
                         access.tensor, machine_.sector_bytes);
    }
    return fmt::format(
        "bind_thread the loop along the last dimension of {0} to thread_x, vectorize the loop inside it, or "
        "go through {1}({0}, at{2}).",
        access.tensor, access.is_store ? "cache_write" : "cache_shared",
        access.is_store ? ", scope=shared" : "");
  }

  void reuse(const SampledAccess& access) {
    constexpr double tolerable_times = 4;
    // Waves share the first-level cache, which the sample leaves out, so a small table is fetched only once.
    constexpr double small_table_bytes = 8192;
    const double bytes =
        static_cast<double>(host_value(access.source->shape[0], in_.values)) * size_of(access.source->dtype);
    if (bytes <= small_table_bytes) return;
    const double times = access.fetched_bytes / bytes;
    const double share = access.fetched_bytes / usage_.fetched_bytes;
    const bool has_largest_tiles = access.is_async && 2 * usage_.shared_bytes > machine_.max_shared_bytes;
    if (access.is_store || times <= tolerable_times || has_largest_tiles) return;
    // Fetching overlaps with the rest, so only what outlasts it is lost.
    const double lost = share * (seconds_for_fetching(usage_.fetched_bytes) - floors_.seconds());
    add("no reuse", access.tensor, share > 0.1 ? lost : 0,
        fmt::format("{} fetch the tensor {:.0f} times over, {} in all.", subject(access), times,
                    in_bytes(access.fetched_bytes)),
        fmt::format("split so that a block and a thread have larger tiles, and share the reads with "
                    "cache_shared({}, at).",
                    access.tensor));
  }

  /// Whatever it costs, since the schedule or the data promised more.
  void add_always(const char* kind, const std::string& tensor, double seconds_lost, std::string problem,
                  std::string advice) {
    const auto is_same = [&](const Finding& other) { return other.kind == kind && other.problem == problem; };
    if (std::ranges::none_of(findings, is_same))
      findings.push_back({kind, usage_.name, tensor, std::move(problem), std::move(advice), seconds_lost});
  }

  void fall_backs() {
    struct Loss {
      const char *kind, *what;
      double share;  // of the roofline time
    };
    constexpr Loss losses[] = {
        {"no matrix units", "{} is summed by ordinary arithmetic", 8},
        {"no TMA", "Threads move the tiles of {}, and TMA does not", 1},
        {"no multicast", "Each block loads its own tiles of {}", 0.03},
        {"no async copy", "The tiles of {} pass through registers, and not by cp.async", 0.1},
        {"operand in registers", "wgmma cannot read {} from its shared tile, so threads load it first", 0.5},
        {"layout conversion", "{} passes through shared memory, and not from register to register", 0.25},
        {"widened operands", "{} uses the slower f32 matrix instructions", 0.75},
        {"no overlap", "The product of {} does not run beside other work", 0.2},
        {"masked tiles", "{} also computes the tiles that are wholly masked", 1}};
    for (const ir::FallBack& lost : in_.launch.fall_backs) {
      const auto& [kind, what, share] = losses[static_cast<size_t>(lost.lost)];
      add_always(kind, lost.tensor, share * floors_.seconds(),
                 fmt::format("{}: {}.", fmt::format(fmt::runtime(what), lost.tensor), lost.cause),
                 lost.advice);
    }
  }

  void spills() {
    const int64_t spilled = usage_.spill_bytes.value_or(0);
    if (spilled == 0) return;
    std::string tensor,
        problem = fmt::format("Each thread keeps {} bytes in memory, for want of registers.", spilled);
    if (const std::vector<ir::Buffer> tiles = buffers_in(in_.launch, Space::local); !tiles.empty()) {
      const ir::Buffer largest = std::ranges::max(tiles, {}, ir::bytes_of);
      const int64_t element = size_of(largest->dtype), count = bytes_of(largest) / element;
      tensor = largest->tensor;
      problem += fmt::format(" The largest tile, {}, has {} elements", largest->name, count);
      problem +=
          count > spilled / element ? fmt::format("; about {} would fit.", count - spilled / element) : ".";
    }
    const double traffic = 2 * static_cast<double>(spilled) * usage_.threads * usage_.blocks;
    add("spill", tensor, floors_.seconds() + seconds_for_fetching(traffic), problem,
        "split so that a thread has a smaller tile, reorder the reduction inside it, or unroll and pipeline "
        "less.");
  }

  void accumulator_moves() {
    const InstructionCounts loop = usage_.main_loop.value_or(InstructionCounts{});
    if (loop.accumulator_moves == 0) return;
    add("accumulator moves", "", floors_.seconds() * loop.accumulator_moves / loop.all,
        fmt::format("{} of the main loop's {} instructions only move values between VGPRs and AGPRs.",
                    loop.accumulator_moves, loop.all),
        "split so that a wave has a smaller tile.");
  }

  void occupancy() {
    // Arithmetic needs a second wave to fill the first one's stalls; traffic needs more loads in flight.
    const double wanted = floors_.compute > floors_.memory ? 2 : 3;
    const double waves = usage_.occupancy * machine_.waves_per_scheduler;
    const bool is_binding = usage_.blocks > usage_.resident_blocks * machine_.processors;
    if (waves >= wanted || !is_binding) return;
    const std::string& limit = usage_.occupancy_limit;
    add("low occupancy", "", floors_.seconds() * (wanted / std::max(waves, 0.25) - 1) / 2,
        fmt::format(
            "Occupancy is {}, limited by {}: too few waves ({:.3g} for each scheduler) to hide latency.",
            percent(usage_.occupancy), limit, waves),
        limit == "registers" ? "split so that a thread has a smaller tile, or pipeline fewer loops."
        : limit == "blocks"  ? "split so that more threads are bound in each block."
                             : "cache_shared at a deeper loop, or pipeline with fewer buffers.");
  }

  void idle_hardware() {
    const double filled = usage_.blocks / machine_.processors;
    const double lost = floors_.seconds() * (1 / filled - 1);
    if (filled > 0 && filled < 0.75 && lost > launch_seconds) {
      add("few blocks", "", lost,
          usage_.blocks * usage_.threads == 1
              ? "It all runs in one thread. Either no recipe could share the stage out, or a step has "
                "touched it, and then it gets no automatic schedule."
              : fmt::format("{:.0f} block{} cannot fill {} processors.", usage_.blocks,
                            usage_.blocks == 1 ? "" : "s", machine_.processors),
          "split into smaller tiles and bind_thread more loops to blocks; rfactor a long reduction.");
    }
    const auto slots = static_cast<double>(ir::round_up(usage_.threads, machine_.wave_size));
    const double idle = floors_.seconds() * (slots / usage_.threads - 1);
    if (usage_.threads <= 0.75 * slots && idle > launch_seconds) {
      add("idle lanes", "", idle,
          fmt::format("A block of {} threads fills {} of its waves of {}.", usage_.threads,
                      percent(usage_.threads / slots), machine_.wave_size),
          fmt::format("split and bind_thread so that a block has a multiple of {} threads.",
                      machine_.wave_size));
    }
  }

  void many_launches() {
    const int64_t steps = host_value(in_.launch.steps, in_.values);
    if (steps <= 1) return;
    add("many launches", "", static_cast<double>(steps) * launch_seconds - floors_.seconds(),
        fmt::format("The recurrence takes {} short launches, since each step reads what other threads wrote.",
                    steps),
        "Give a call a larger batch, or capture it in a CUDA or HIP graph.");
  }

  void recomputations() {
    constexpr double tolerable_times = 1.5;  // a stencil's halo costs less than a second launch
    for (const auto& [tensor, evaluated, needed] : in_.recomputations) {
      if (needed <= 0 || evaluated < tolerable_times * needed) continue;
      add("recomputation", tensor, floors_.seconds() * (1 - needed / evaluated) / 2,
          fmt::format("Each element of {} is computed {:.3g} times.", tensor, evaluated / needed),
          fmt::format("compute_at({}, ...) a loop further out or with slide=True, or split so that tiles are "
                      "whole rows.",
                      tensor));
    }
  }

  const Evidence& in_;
  const LaunchReport& usage_;
  const Machine& machine_;
  Floors floors_;
};

}  // namespace

Floors floors_of(const Usage& usage, const Machine& machine) {
  return {usage.operations / (usage.peak_flops > 0 ? usage.peak_flops : middling_flops),
          usage.bytes / bytes_per_second(machine),
          usage.issue_slots > 0 ? usage.issue_slots / machine.issue_slots_per_second : 0};
}

std::vector<Finding> findings_of(const Evidence& evidence) { return Diagnosis(evidence).findings; }

}  // namespace lanewise::codegen::report
