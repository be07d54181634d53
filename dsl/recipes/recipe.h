#pragma once

#include <algorithm>
#include <functional>

#include "dsl/recipes/knobs.h"
#include "dsl/recipes/structure.h"
#include "ir/machine.h"
#include "ir/nest/nest.h"

// Recipes are ordinary schedules: they use only the public primitives. Each is in the file of its name.
namespace lanewise::dsl {

/// One stage being scheduled.
struct Recipe {
  Schedule& s;
  const Machine& machine;
  Knobs& knobs;
  const Structure& root;
  bool may_factor = true;  // false for stages that rfactor or balance made
  Precision precision = Precision::exact;

  [[nodiscard]] int64_t choose(const std::string& knob, const std::vector<int64_t>& options) const;
  /// One of `options`, each of which has a number that stands for it.
  template <class Option>
  [[nodiscard]] Option choose_by_code(const std::string& knob, const std::vector<Option>& options) const {
    std::vector<int64_t> codes;
    for (const Option& option : options) codes.push_back(option.code());
    return *std::ranges::find(options, choose(knob, codes), &Option::code);
  }
  /// A thread count for a block: `usual`, or another that the machine allows.
  [[nodiscard]] int64_t choose_threads(int64_t usual) const;
  /// Runs `steps`, or else leaves the schedule as it was and returns false.
  bool attempt(const std::function<void()>& steps) const;
  /// Fuses `loops`, if they are several.
  [[nodiscard]] Loop join(const std::vector<Loop>& loops) const;
  /// Deals `points` out to blocks of `threads`, with `inner` inside them. Returns the block and thread loops.
  std::array<Loop, 2> spread(const std::vector<Loop>& points, const std::vector<Loop>& inner,
                             int64_t threads) const;
  /// Splits the reduction among `parts` sets of blocks, which take turns at runs of `run` terms, and
  /// schedules both the partial results and their total.
  void factor_reduction(const Loop& loop, int64_t parts, int64_t run) const;
  /// Schedules a stage that this recipe has made.
  void schedule_added(const Tensor& tensor) const;
  /// The loops of the stage's launch, as they now stand.
  [[nodiscard]] ir::Nest nest() const;
  /// Gives up the current attempt unless wgmma can read the launch's shared operands, as `type`, where they
  /// lie.
  void require_windows(DType type, const Tensor& tensor) const;
  /// What the launch's tiles take of a block's shared memory, or of a thread's registers.
  [[nodiscard]] int64_t tile_bytes(Space space) const;
  /// The distinct tensors of `reads` that satisfy `wanted`.
  [[nodiscard]] std::vector<Tensor> tensors_read(const std::function<bool(const Read&)>& wanted) const;
};

/// Makes one view of a chain of them, and gives a reduction the shape that its reader sees it in.
void normalise_views(Schedule& schedule);

/// The parts of fuse_stages that put stored stages into one launch.
void build_chains(Schedule& schedule);
void join_sibling_reductions(Schedule& schedule);
void join_sibling_formulas(Schedule& schedule);

/// Inlines the formulas that are cheaper to repeat than to store, and joins epilogues to their reductions.
void fuse_stages(Schedule& schedule);

/// Joins nested sums, inlines operands that are only moved or unpacked, skips the terms that a stride masks,
/// and sorts rows by the operand that they choose, wherever that leaves a product which can be tiled.
void prepare_products(Schedule& schedule, const Machine& machine, Precision precision);

/// Has the iterates whose steps will fuse take several in each trip.
void unroll_time_steps(Schedule& schedule, Knobs& knobs);

// Each returns false, having done nothing, if the stage is not of its kind.
bool schedule_matrix_product(const Recipe& recipe);
bool schedule_contraction(const Recipe& recipe);
bool schedule_recurrence(const Recipe& recipe);
bool schedule_scan(const Recipe& recipe);
bool schedule_scatter(const Recipe& recipe);
bool schedule_segments(const Recipe& recipe);
bool schedule_large_filter(const Recipe& recipe);
bool schedule_reduction(const Recipe& recipe);
bool schedule_transpose(const Recipe& recipe);
bool schedule_stencil(const Recipe& recipe);
bool schedule_elementwise(const Recipe& recipe);
/// One thread for each element, which suits any stage.
bool schedule_plainly(const Recipe& recipe);

/// Runs `steps`. If they are refused, or return false, it leaves the schedule as it was and returns false.
bool attempt(Schedule& schedule, const std::function<bool()>& steps);
/// A refusal only means that the stage stays as it is.
void try_step(Schedule& schedule, const Tensor& tensor, void (Schedule::*step)(const Tensor&));
/// The order of a shared tile that has the chosen dimensions last; empty if that is the tensor's own.
std::vector<int> order_with_last(const Tensor& tensor, const std::function<bool(size_t)>& is_chosen);
/// Gives up the current attempt if its tiles take more than there is room for.
void require_room(int64_t bytes, int64_t room);
/// For the models of cost, whose products would overflow integers.
inline double real(int64_t value) { return static_cast<double>(value); }
std::vector<Loop> operator+(std::vector<Loop> a, const std::vector<Loop>& b);
/// The least power of two that is at least `value`, kept within [low, high].
int64_t power_of_two(int64_t value, int64_t low, int64_t high);

}  // namespace lanewise::dsl
