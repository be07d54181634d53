#pragma once

#include <functional>
#include <initializer_list>
#include <string>

#include "dsl/language/reductions.h"
#include "dsl/language/tensor.h"
#include "ir/reducer.h"

namespace lanewise {

/// An associative operation on tuples, of the user's own. Its types are those of the terms that it is given.
class Reducer {
 public:
  using Function = std::function<Tuple(const Tuple& earlier, const Tuple& later)>;

  /// Tests `combine` on seeded values. If it is not associative, or `identity` is not one, throws
  /// DefinitionError with the counterexample.
  Reducer(Function combine, Tuple identity, std::string name = "reducer");

  /// The operation in the types of `terms`, tested again in those.
  [[nodiscard]] ir::ReducerRef for_terms(const Tuple& terms, bool must_commute) const;

 private:
  [[nodiscard]] ir::Reducer in_types(std::vector<DType> types) const;

  Function combine_;
  Tuple identity_;
  std::string name_;
};

/// `combine(a, b)` takes two Tuples, and returns a Tuple, a std::array or a std::tuple.
template <class Combine>
Reducer reducer(Combine combine, std::initializer_list<Expr> identity, const std::string& name = "reducer") {
  return {[=](const Tuple& a, const Tuple& b) { return detail::as_vector<Expr>(combine(a, b)); }, identity,
          name};
}
/// `combine(a, b)` takes two Exprs, and returns one.
template <class Combine>
Reducer reducer(Combine combine, const Expr& identity, const std::string& name = "reducer") {
  return {[=](const Tuple& a, const Tuple& b) { return Tuple{combine(a[0], b[0])}; }, {identity}, name};
}

/// The reducer must be commutative too.
Tuple reduce(const Reducer& reducer, const Tuple& terms, const ReduceAxes& axes);
inline Tuple reduce(const Reducer& reducer, std::initializer_list<Expr> terms, const ReduceAxes& axes) {
  return reduce(reducer, Tuple(terms), axes);
}
inline Expr reduce(const Reducer& reducer, const Expr& term, const ReduceAxes& axes) {
  return reduce(reducer, Tuple{term}, axes)[0];
}

}  // namespace lanewise
