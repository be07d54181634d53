#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "dsl/language/tensor.h"
#include "dsl/schedule/trace.h"
#include "ir/plan/plan.h"

namespace lanewise {

/// A handle to a loop. It stays valid until that loop is split, fused or inlined away.
struct Loop {
  ir::LoopId id = -1;
  std::string name;
  uint64_t origin = 0;  // tells it from a loop of another schedule with the same id

  bool operator==(const Loop& other) const { return origin == other.origin; }
};

/// The factor of a split that follows from the others.
inline constexpr int64_t infer = ir::inferred_factor;

using Argument = std::variant<Tensor, ScalarArgument>;
/// A kernel's arguments, in the order of a call.
struct Arguments : std::vector<Argument> {
  using vector::vector;
  // NOLINTBEGIN(google-explicit-constructor): either kind of vector is a list of arguments
  Arguments(std::vector<Argument> arguments) : vector(std::move(arguments)) {}
  Arguments(const std::vector<Tensor>& tensors) : vector(tensors.begin(), tensors.end()) {}
  // NOLINTEND(google-explicit-constructor)
};

/// Values of run-time sizes, by name.
using Sizes = std::map<std::string, int64_t>;

struct ScheduleOptions {
  /// (output, input) pairs that a call may pass the same array for.
  std::vector<std::pair<Tensor, Tensor>> in_place;
};

/// Layouts of a shared tile. By default the bank model picks one.
using SharedLayout = ir::LayoutChoice;
inline constexpr SharedLayout plain = {.kind = SharedLayout::Kind::plain};
constexpr SharedLayout padded(int64_t elements) { return {SharedLayout::Kind::padded, elements}; }
constexpr SharedLayout swizzled(int64_t chunk = 1) { return {SharedLayout::Kind::swizzled, chunk}; }

struct SharedCacheOptions {
  std::vector<int> order;  // the tensor's dimensions as the tile stores them
  SharedLayout layout;
  bool slide = false;
};
struct LocalCacheOptions {
  bool slide = false;
};
struct CacheWriteOptions {
  Space scope = local;
};
struct ComputeAtOptions {
  std::optional<Space> scope;
  bool slide = false;
};

struct TensorizeOptions {
  Precision precision = Precision::exact;
};
struct PersistentOptions {
  int cluster = 1;  // 2: pairs of blocks load the tiles that both need only once
};

namespace dsl {
struct ScheduleState;
struct Calls;
}  // namespace dsl

/// How a kernel's computes are run. No step changes the answer: one that would throws ScheduleError, and
/// leaves the schedule as it was. A copy is independent, and accepts the handles that existed when it was
/// made.
class Schedule {
 public:
  /// Placeholders and scalars are the kernel's inputs, and computes its outputs.
  explicit Schedule(const Arguments& arguments, const ScheduleOptions& options = {});

  /// The loops of a stage, outermost first.
  [[nodiscard]] std::vector<Loop> loops(const Tensor& tensor) const;
  template <size_t Count>
  [[nodiscard]] std::array<Loop, Count> loops(const Tensor& tensor) const {
    return to_array<Count>(loops(tensor), tensor.name());
  }
  /// The arguments' tensors, then the computes between them, then those that steps have made.
  [[nodiscard]] std::vector<Tensor> tensors() const;
  /// Every tensor that has a stage, producers first.
  [[nodiscard]] std::vector<Tensor> stages() const;

  /// Returns the outer loop and the inner one, whose extent is `factor`.
  std::array<Loop, 2> split(const Loop& loop, int64_t factor);
  /// Returns a loop for each factor, outermost first. One factor may be `infer`.
  std::vector<Loop> split(const Loop& loop, const std::vector<int64_t>& factors);
  template <size_t Count>
  std::array<Loop, Count> split(const Loop& loop, const int64_t (&factors)[Count]) {  // NOLINT(*-c-arrays)
    return to_array<Count>(split(loop, std::vector<int64_t>(factors, factors + Count)), loop.name);
  }
  /// Joins neighbouring loops, given outermost first.
  Loop fuse(const std::vector<Loop>& loops);
  template <class... More>
  Loop fuse(const Loop& first, const More&... more) {
    return fuse(std::vector<Loop>{first, more...});
  }
  /// Permutes the named loops among the places that they hold.
  void reorder(const std::vector<Loop>& loops);
  template <class... More>
  void reorder(const Loop& first, const More&... more) {
    reorder(std::vector<Loop>{first, more...});
  }

  /// Runs a loop from its last iteration to its first.
  void reverse(const Loop& loop);
  /// Counts a reduction's loop from where its reads start, so that X[i + k] becomes X[k], where k >= i.
  void rebase(const Loop& loop);
  /// Has a reduction's loop visit only the terms that a mask such as (y - k) % 2 == 0 lets through.
  void compress(const Loop& loop);
  /// Gives a sum of scaled sums the inner one's loops too.
  void fuse_sums(const Tensor& tensor);

  void unroll(const Loop& loop);
  void vectorize(const Loop& loop);
  void bind_thread(const Loop& loop, ThreadAxis axis);
  /// Launches only as many blocks as run at once, which take the iterations of `loop` in turn.
  void persistent(const Loop& loop, const PersistentOptions& options = {});
  /// Runs `loop` and the loops inside it, a product of matrices, on a wave's or a warpgroup's matrix unit.
  void tensorize(const Loop& loop, const TensorizeOptions& options = {});

  /// Both return the copy, which serves every read of `tensor` under `at`.
  Tensor cache_shared(const Tensor& tensor, const Loop& at, const SharedCacheOptions& options = {});
  Tensor cache_local(const Tensor& tensor, const Loop& at, const LocalCacheOptions& options = {});
  /// Keeps the results made under `at` in a tile, and stores them together.
  void cache_write(const Tensor& tensor, const Loop& at, const CacheWriteOptions& options = {});
  /// Fills the caches at `loop` ahead of their use, in a ring of `buffers` tiles.
  void pipeline(const Loop& loop, int buffers);

  /// Computes, under `at`, the part of `tensor` that is read there.
  void compute_at(const Tensor& tensor, const Loop& at, const ComputeAtOptions& options = {});
  void compute_inline(const Tensor& tensor);
  /// Stores all of `tensor` by a launch of its own, which its caches then copy.
  void compute_root(const Tensor& tensor);
  /// The opposite of extract_reduction: the one stage that reads a reduction runs it, in new loops.
  void inline_reduction(const Tensor& tensor);
  /// Returns a new stage for a formula, in which the loop's dimension is two, the second of extent `factor`.
  /// The formula's own tensor becomes a reshape of that, which takes no launch.
  Tensor split_dimension(const Loop& loop, int factor);
  /// Returns a new stage for the factor of a product that reads `tensor`, with a dimension for each of
  /// `loops`.
  Tensor reindex(const Tensor& tensor, const std::vector<Loop>& loops);
  /// Computes an elementwise consumer under `at`, a loop of its producer, from the results made there.
  void reverse_compute_at(const Tensor& tensor, const Loop& at);
  void reverse_compute_inline(const Tensor& tensor);
  /// Runs the stage of `tensor` in the loops of another, which it shares down to `at`. If that one's terms
  /// read it, they are rewritten to need only its total so far.
  void compute_with(const Tensor& tensor, const Loop& at);
  /// Starts the product of an attached stage while its readers finish the trip before.
  void overlap(const Tensor& tensor);
  /// Returns a second stage with the formula of `tensor`, which `reader` reads instead.
  Tensor clone_in(const Tensor& tensor, const Tensor& reader);
  /// Has each trip of the iterate that gives `result` take `count` steps, by copies of its stages.
  void unroll_steps(const Tensor& result, int count);
  /// Returns the partial results, with a new first dimension, in whose stage `loop` is parallel.
  Tensor rfactor(const Loop& loop);
  /// Shares out the terms of a reduction whose extent is data evenly, among at most `parts` partial results,
  /// which it returns.
  Tensor balance(const Loop& loop, int64_t parts);
  /// Sorts the rows along `loop` by the operand that data chooses for each, into tiles of `tile` rows that
  /// share one. Returns the reduction over those, with a new first dimension for the tiles.
  Tensor group_rows(const Loop& loop, int tile);
  /// Returns a new stage for one of the reductions that run serially in `tensor`'s, counted from 0.
  Tensor extract_reduction(const Tensor& tensor, int number = 0);

  /// The loop nests as they now stand.
  [[nodiscard]] std::string str() const;
  [[nodiscard]] const Trace& trace() const;
  /// Applies the steps of a trace that was made for computes of the same structure: all of them, or none.
  void replay(const Trace& trace);

  /// The same computes before any step.
  [[nodiscard]] Schedule unscheduled() const;
  /// The same schedule, for recipes to complete as if run-time sizes were these. Throws BuildError.
  [[nodiscard]] Schedule expecting(const Sizes& sizes) const;
  /// For some of its calls alone, on tensors of its own; empty if the steps taken do not allow that.
  [[nodiscard]] std::optional<Schedule> narrowed_to(const dsl::Calls& calls) const;
  [[nodiscard]] const ir::Plan& plan() const;

 private:
  template <size_t Count>
  static std::array<Loop, Count> to_array(const std::vector<Loop>& loops, const std::string& owner) {
    check_count(loops, Count, owner);
    std::array<Loop, Count> result;
    std::copy(loops.begin(), loops.end(), result.begin());
    return result;
  }
  static void check_count(const std::vector<Loop>& loops, size_t count, const std::string& owner);

  std::shared_ptr<dsl::ScheduleState> state_;  // shared between copies until one of them changes
  std::shared_ptr<dsl::ScheduleState> initial_;
};

std::ostream& operator<<(std::ostream& out, const Schedule& schedule);

}  // namespace lanewise
