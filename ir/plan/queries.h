#pragma once

#include <optional>
#include <stdexcept>
#include <unordered_map>

#include "ir/plan/plan.h"

namespace lanewise::ir {

/// Why a plan cannot become loops. The DSL turns it into a ScheduleError, and lowering into a BuildError.
struct Refusal : std::runtime_error {
  explicit Refusal(const std::string& reason, std::optional<LoopId> where = {})
      : std::runtime_error(reason), loop(where) {}
  std::optional<LoopId> loop;
};

/// Every expression that a stage evaluates, passed through `change`.
Stage map_expressions(Stage stage, const std::function<Expr(const Expr&)>& change);
/// The Loads of a stage, its reads of itself included.
Exprs loads_in(const Stage& stage);
bool produces(const Stage& stage, const Buffer& buffer);
/// Null for an input. PlanIndex is faster at answering this many times.
const Stage* producer_of(const Plan& plan, const Buffer& buffer);
bool any_reads(std::span<const Expr> list, const Buffer& buffer);
bool reads(const Stage& stage, const Buffer& buffer);
bool reads(const Stage& reader, const Stage& producer);
/// The terms of the stage and of its companions, or those of its scan.
Exprs all_terms(const Stage& stage);
/// The tuple of a reduction, which counts only where `mask` holds.
struct MaskedTerms {
  Exprs values;
  Expr mask;
};
/// Takes select(mask, value, identity) apart, either way round and however often it is nested.
MaskedTerms unmasked(const Reducer& reducer, Exprs terms);
inline MaskedTerms unmasked(const Stage& stage) { return unmasked(*stage.reducer, stage.terms); }
/// The number of axes that are not a reduction's.
size_t rank_of(const Stage& stage);
Exprs spatial_variables(const Stage& stage);
Exprs spatial_extents(const Stage& stage);
std::optional<size_t> ordered_axis(const Stage& stage);
bool scatters(const Stage& stage);
/// "scan", "recurrence", "scatter", "reduction" or "compute"
std::string_view kind_of(const Stage& stage);
/// One result, with no reduction, recurrence, scan or scatter in it.
bool is_elementwise(const Stage& stage);
/// The value of an elementwise stage at `indices`.
Expr element_of(const Stage& stage, std::span<const Expr> indices);

/// A tensor's indices or extents as a copy of it has them. An empty `order` keeps them as they are.
Exprs arranged(std::span<const Expr> list, const std::vector<int>& order);

/// The splits and fusions of the axes that are of `kind`, or of those that are not.
std::vector<std::variant<Split, Fuse>> rewrites_of(const Stage& stage, AxisKind kind, bool matching);

/// The positions of the axes that a loop was made from.
std::vector<size_t> axes_of(const Stage& stage, LoopId loop);
/// Whether each trip of the loop is a launch of its own.
bool runs_on_host(const Stage& stage, LoopId loop);
/// For a loop that no schedule has a handle to. It is negative, and differs from the others of its plan.
LoopId invent_loop_id();
bool is_reduction(const PlannedLoop& loop);
bool is_thread_bound(const PlannedLoop& loop);
/// Null if the stage has no loop on that axis.
const PlannedLoop* loop_bound_to(const Stage& stage, ThreadAxis axis);
/// 0, 1 or 2: the dimension of the grid or the block that carries an axis.
size_t dimension_of(ThreadAxis axis);

bool is_argument(const Plan& plan, const Buffer& buffer);
/// Whether a call may pass an input's array for it.
bool is_in_place(const Plan& plan, const Buffer& output);
/// The tensor whose elements the stage only copies, in the same order, into another shape; or else null.
Buffer reshaped_by(const Stage& stage);
/// Whether it is a state of a Repetition, whose contents are not its stage's formula.
bool is_state(const Plan& plan, const Buffer& buffer);
/// Whether something besides the stages that read it needs all of it in memory.
bool must_be_stored(const Plan& plan, const Buffer& buffer);
/// The positions of the first stage of a Repetition, and of the one after its last.
std::pair<size_t, size_t> stages_of(const Plan& plan, const Repetition& repetition);
/// Throws Refusal if a Repetition starts or ends between the stages at these positions, so that they cannot
/// become one.
void check_run_together(const Plan& plan, size_t a, size_t b);

/// Look-ups in a plan that must not change meanwhile.
class PlanIndex {
 public:
  explicit PlanIndex(const Plan& plan);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// Null for an input.
  [[nodiscard]] const Stage* producer(const Buffer& buffer) const;
  /// Null if no stage has the loop.
  [[nodiscard]] const Stage* owner(LoopId loop) const;
  /// The stage whose launch runs `stage`.
  [[nodiscard]] const Stage& root_of(const Stage& stage) const;

  /// True of select(inside, stored[...], 0). A read outside a stored tensor gives zero anyway, from a cache
  /// too.
  [[nodiscard]] bool only_pads_with_zeros(const Expr& e) const;

  /// What is kept at a loop, readers before what they read.
  using Attached = std::variant<const Stage*, const Cache*>;
  [[nodiscard]] const std::vector<Attached>& attached_at(LoopId loop) const;
  [[nodiscard]] bool has_attachments(const Stage& stage) const;
  /// The stage that a cache evaluates instead of copying, if any.
  [[nodiscard]] const Stage* evaluated_by(const Cache& cache) const;

 private:
  const Plan& plan_;
  // Flat, since every schedule step makes an index.
  std::vector<std::pair<uint64_t, const Stage*>> producers_;  // sorted by the buffer's serial number
  std::unordered_map<LoopId, std::vector<Attached>> attached_;
};

const Attachment& attachment_of(const PlanIndex::Attached& attached);

}  // namespace lanewise::ir
