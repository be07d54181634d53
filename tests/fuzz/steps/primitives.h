#pragma once

#include "tests/fuzz/random.h"
#include "tests/fuzz/steps/session.h"

namespace lanewise::fuzz {

/// Tries each primitive on a session, drawing the options that the caller leaves open.
class Primitives {
 public:
  Primitives(Session& session, Random& random) : session_(session), random_(random) {}

  /// The loops that now stand for `loop`: its parts, or itself if the step was refused.
  Loops split(const Loop& loop, const std::vector<int64_t>& factors);
  Loops split(const Loop& loop);
  std::optional<Loop> fuse(const Loops& loops);
  void reorder(const Loops& loops);
  void unroll(const Loop& loop);
  void vectorize(const Loop& loop);
  void bind(const Loop& loop, ThreadAxis axis);
  void persistent(const Loop& loop);
  void tensorize(const Loop& loop);
  void tensorize(const Loop& loop, Precision precision);
  void pipeline(const Loop& loop);
  std::optional<Tensor> cache_shared(const Tensor& tensor, const Loop& at);
  std::optional<Tensor> cache_shared(const Tensor& tensor, const Loop& at, const SharedCacheOptions& options);
  std::optional<Tensor> cache_local(const Tensor& tensor, const Loop& at);
  void cache_write(const Tensor& tensor, const Loop& at);
  bool compute_at(const Tensor& tensor, const Loop& at);
  bool compute_at(const Tensor& tensor, const Loop& at, const ComputeAtOptions& options);
  bool compute_with(const Tensor& tensor, const Loop& at);
  bool clone_in(const Tensor& tensor, const Tensor& reader);
  void overlap(const Tensor& tensor);
  bool reverse_compute_at(const Tensor& tensor, const Loop& at);
  bool compute_inline(const Tensor& tensor);
  bool reverse_compute_inline(const Tensor& tensor);
  bool rfactor(const Loop& loop);
  void extract_reduction(const Tensor& tensor);
  /// One of the steps that change what a reduction reads, or how it counts its terms.
  void rewrite_reduction(const Tensor& stage, const Tensor& operand);

  /// Any primitive, on any loops and tensors.
  void anything();

 private:
  template <class Apply>
  bool attempt(const std::string& primitive, const Tensors& tensors, const Loops& loops, const Apply& apply);

  Session& session_;
  Random& random_;
};

}  // namespace lanewise::fuzz
