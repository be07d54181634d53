#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/machine.h"
#include "ir/program.h"

namespace lanewise {

/// The loads, or the stores, of one buffer that have the same width and fare alike. A request is one wave's
/// access. Totals are for the whole call, scaled up from a sample of waves and iterations.
struct AccessReport {
  std::string launch;
  std::string tensor;  // the user's
  std::string buffer;  // the tensor itself, or its tile
  Space space = Space::global;
  bool is_store = false;
  bool is_async = false;
  bool is_gather = false;  // its address depends on data, so the figures assume scattered lanes
  int width_bytes = 0;
  int asked_bytes = 0;   // more than width_bytes if it was narrowed
  std::string narrowed;  // and then why
  double requests = 0;

  // In global memory.
  double efficiency = 1;  // bytes that a request uses, over those of the sectors that it touches
  double sectors_per_request = 0;
  double lines_per_request = 0;
  double fetched_bytes = 0;    // that miss a wave's share of the first-level cache
  double refetched_bytes = 0;  // the part of them that the wave had fetched before

  // In shared memory.
  int bank_ways = 1;                 // 1 is free of conflicts
  double conflicts_per_request = 0;  // passes through the banks beyond one for each phase

  /// The byte address of each lane in the worst request seen, or nothing for an idle lane.
  std::vector<std::optional<int64_t>> lanes;
};

/// A stage that evaluates more elements than it needs to.
struct RecomputationReport {
  std::string tensor;
  double evaluated = 0, needed = 0;
};

/// What a launch takes of the GPU, and the work that it does.
struct Usage {
  std::optional<int> registers;  // for each thread
  std::optional<int64_t> spill_bytes;
  int64_t shared_bytes = 0;
  /// The share of a processor's wave slots that can be filled. With unknown registers, an upper bound.
  double occupancy = 1;
  std::string occupancy_limit;  // "waves", "blocks", "registers" or "shared memory"
  int barriers_per_trip = 0;    // of the loop that runs the most of them

  double operations = 0;         // on data; a fused multiply-add counts as two
  double matrix_operations = 0;  // the part of them that matrix instructions do
  double peak_flops = 0;         // of the machine, for this mix of f32, f64 and matrix work; 0 if unknown
  double bytes = 0;              // of global memory, each counted once
  double fetched_bytes = 0;      // over all accesses; of two schedules, the lower walks memory better
  std::optional<double> roofline_seconds;  // unknown for a machine without typical rates
  std::string bound;                       // "memory", "compute" or "issue"
  /// Of the vector units, by all waves. It comes from the machine code, and is 0 where that is not at hand.
  double issue_slots = 0;
};

/// Some machine code, by kind of instruction.
struct InstructionCounts {
  int all = 0, matrix = 0, shared = 0, global = 0;
  int accumulator_moves = 0;  // between AMD's two halves of the register file
  int issue_slots = 0;        // of the vector unit, where a transcendental takes several
};

struct LaunchReport : Usage {
  std::string name;
  int threads = 1;  // in a block
  double blocks = 0;
  int resident_blocks = 0;  // on one processor
  /// The innermost loop with the most matrix instructions, or else the longest; if the machine code is at
  /// hand.
  std::optional<InstructionCounts> main_loop;
};

struct Finding {
  /// Such as "spill", "bank conflict", "uncoalesced", "narrowed", "low occupancy" or "recomputation".
  /// docs/report.md lists them all.
  std::string kind;
  std::string launch;
  std::string tensor;  // empty if it is about the whole launch
  std::string problem;
  std::string advice;   // names the schedule step
  double severity = 0;  // a rough guess at the time lost, in roofline times; good for ordering only
};

/// Why a kernel runs as it does. Its own Usage is that of the worst launch, with the work of all added up.
struct Report : Usage {
  std::string kernel;
  Machine machine;
  std::map<std::string, int64_t> sizes;  // the run-time sizes that the figures are for
  /// The most global memory that a call holds at one time for tensors that are no arguments.
  int64_t workspace_bytes = 0;
  std::vector<LaunchReport> launches;
  std::vector<AccessReport> accesses;
  std::vector<RecomputationReport> recomputations;
  std::vector<Finding> findings;  // worst first

  [[nodiscard]] std::string str() const;
  /// A fragment of a page, with no scripts.
  [[nodiscard]] std::string html() const;
};

std::ostream& operator<<(std::ostream& out, const Report& report);

namespace codegen {

/// What compiling told of one launch.
struct MachineCode {
  std::optional<int> registers;
  std::optional<int64_t> spill_bytes;
  std::optional<InstructionCounts> outside_loops, main_loop;
};

/// `code` has an entry for each launch, or none. A run-time size that `sizes` leaves out is taken as
/// 1024; a name that is no size, or a value that it cannot have, throws Error.
Report make_report(const ir::Program& program, const Machine& machine, std::span<const MachineCode> code = {},
                   const std::map<std::string, int64_t>& sizes = {});

}  // namespace codegen
}  // namespace lanewise
