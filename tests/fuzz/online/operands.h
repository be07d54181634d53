#pragma once

#include "tests/fuzz/problems/problem.h"

namespace lanewise::fuzz {

using Element = std::function<Term(const Terms&)>;

/// The sizes, the inputs and the mask of an online reduction.
class OnlineOperands {
 public:
  /// Decoding may have three times `most_keys`. The heads are a multiple of `batch`.
  OnlineOperands(Random& random, Problem& problem, int most_keys, int batch);

  /// Each is read at [head, row or key, column], in the type of the sums, however it is stored.
  Element of_rows(const Term& width) { return operand(rows, width, 1, 0); }
  Element of_keys(const Term& width);
  /// One that may hold extreme scores, of the given shape.
  Element bias(const Terms& shape, bool may_be_huge);
  Element plain(const Terms& shape);
  /// Whether a row sees a key, at [head, row, key]. Nothing if all do.
  std::optional<Element> draw_mask();

  DType type = f32, total = f32;
  int group = 1;  // of heads that share their keys
  Term heads = 1, rows = 1, keys = 1;

 private:
  Term extent(const std::string& name, int64_t value);
  Element operand(const Term& length, const Term& width, int sharers, int page);
  /// Has a few of the `count` elements replaced, if the problem has spikes.
  Data spiked(Data data, int64_t count, const std::vector<double>& spikes);
  Source integers(const Terms& shape, Data data);
  Element draw_condition();

  Random& random_;
  Problem& problem_;
  bool has_spikes_ = random_.percent(50);
  bool has_heads_inside_ = random_.percent(25);
};

}  // namespace lanewise::fuzz
