#include "tests/fuzz/oracle/computes.h"

namespace lanewise::fuzz {
namespace {

Terms terms_for(const Indices& made) {
  Terms indices;
  for (const Expr& one : made) indices.push_back(index(one));
  return indices;
}

}  // namespace

Term Source::at(const Terms& position) const {
  const auto* number = std::get_if<ScalarArgument>(&declared);
  return Term({.expr = number != nullptr ? Expr(*number) : tensor().at(exprs_of(position)),
               .op = Op::Load,
               .type = type,
               .operands = position,
               .tensor = id});
}

Source Computes::input(const Terms& shape, DType type, Data data) {
  const int id = count_++;
  const Tensor tensor = placeholder(exprs_of(shape), type, "In" + std::to_string(id));
  return sources_.emplace_back(Source{id, tensor, type, shape, std::move(data)});
}

Term Computes::scalar(DType type, ir::Scalar value) {
  const int id = count_++;
  const ScalarArgument declared = lanewise::scalar(type, "s" + std::to_string(id));
  return sources_.emplace_back(Source{id, declared, type, {}, [=](int64_t) { return value; }}).at({});
}

Source Computes::compute(const Terms& shape, const std::function<Term(const Terms&)>& element) {
  const int id = count_++;
  Terms indices;
  std::optional<Term> value;
  const auto body = [&](const Indices& made) {
    return value.emplace(element(indices = terms_for(made)))->expr;
  };
  const Tensor tensor = compute_indexed(exprs_of(shape), body, "T" + std::to_string(id));
  return sources_.emplace_back(Source{id, tensor, (*value)->type, shape, {}, indices, value});
}

Source Computes::recurrence(const Terms& shape, DType type, RecurrenceOptions order,
                            const std::function<Term(const Source&, const Terms&)>& element) {
  const int id = count_++;
  Terms indices;
  std::optional<Term> value;
  const auto body = [&](const Tensor& self, const Indices& made) {
    return value.emplace(element({id, self, type, shape}, indices = terms_for(made)))->expr;
  };
  const Tensor tensor = recurrence_indexed(exprs_of(shape), type, body, "T" + std::to_string(id), order);
  return sources_.emplace_back(Source{id, tensor, type, shape, {}, indices, value, order});
}

}  // namespace lanewise::fuzz
