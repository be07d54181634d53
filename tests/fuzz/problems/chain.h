#pragma once

#include <functional>
#include <type_traits>

#include "tests/fuzz/problems/arithmetic.h"
#include "tests/fuzz/problems/problem.h"

namespace lanewise::fuzz {

template <class T>
std::vector<T> with(std::vector<T> items, int position, const std::type_identity_t<T>& item) {
  items[position] = item;
  return items;
}

template <class T>
std::vector<T> with_inserted(std::vector<T> items, int position, const std::type_identity_t<T>& item) {
  items.insert(items.begin() + position, item);
  return items;
}

template <class T>
std::vector<T> without(std::vector<T> items, int position) {
  items.erase(items.begin() + position);
  return items;
}

/// The elements of a shape at the call, counting an empty dimension as 1.
int64_t count_of(const Terms& shape);
bool is_same_shape(const Terms& a, const Terms& b);

/// A problem as it grows, with the parts that every kind of stage is made of.
class Chain {
 public:
  using Element = std::function<Term(const Terms&)>;

  Chain(Random& random, Scale scale);

  Random& random() { return random_; }
  Arithmetic math() { return {random_, type_, problem_.flavour == Flavour::whole}; }
  [[nodiscard]] bool is_large() const { return scale_ == Scale::large; }
  [[nodiscard]] DType type() const { return type_; }
  /// For the stages that follow.
  void draw_type();
  void note(const std::string& kind) { problem_.kinds.push_back(kind); }

  /// A number, a size, or a formula of one. In a large problem it is up to about the square of `largest`.
  Term dimension(int largest);
  /// A formula that is from 0 to `extent`.
  Term part_of(const Term& extent);
  Axis axis(const Term& extent);

  /// Mostly of the present type.
  Source input(const Terms& shape);
  Source input(const Terms& shape, DType type);
  Source integers(const Terms& shape, std::vector<int> choices);

  Term read(const Source& source, const Terms& at) { return math().convert(source.at(at)); }
  /// Reads at a position that may be outside, by clamping it or by padding.
  Term read_near(const Source& source, const Terms& at, int along, const Term& position, bool clamps);
  /// Applies an operation to `x`, at times with something else that the element at `at` can use.
  Term mix(const Term& x, const Terms& shape, const Terms& at);

  /// Adds a stage, with some operations after `element`.
  Source define(const std::string& kind, const Terms& shape, const Element& element);
  void define_recurrence(const Terms& shape, RecurrenceOptions order,
                         const std::function<Term(const Source&, const Terms&)>& element);
  void start(const Terms& shape) { stages_.push_back(input(shape)); }
  [[nodiscard]] Source last() const { return stages_.back(); }
  Problem finish();

 private:
  Term operand(const Terms& shape, const Terms& at);
  Term size_or_number(int64_t value);
  DType used(DType type);
  void try_in_place();

  Random& random_;
  Scale scale_;
  Problem problem_;
  std::vector<Source> stages_;  // the first is an input
  DType type_ = f32;
  int run_time_percent_ = 0;
  int axes_ = 0;
};

}  // namespace lanewise::fuzz
