#include "tests/support/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::testing {
namespace {

using namespace ir;

struct Contents {
  std::vector<int64_t> shape;
  Elements elements;
};

/// An expression, with its latest value. That stays good until one of its variables changes.
struct Node {
  Expr expr;
  std::vector<Node*> args, variables;
  const Contents* tensor = nullptr;
  Scalar value;
  int64_t time = 0;
};
using Nodes = std::vector<Node*>;

struct Sweep {
  Node* index = nullptr;
  int64_t extent = 0;
  bool reversed = false;
};

/// A reducer at work on `terms`, over `axes`.
struct Fold {
  Nodes axes, extents, terms, left, right, combined, identity;
  std::map<std::vector<int64_t>, Scalar> known;  // its results so far, by the indices that it depends on
};

bool is_small_and_coarse(double x) {
  return !std::isfinite(x) || (std::abs(x) < 0x1p20 && std::floor(x * 8) == x * 8);
}

class Evaluator {
 public:
  void set(const Expr& var, Scalar value) { set(*node(var), value); }

  Contents& allocate(const Buffer& buffer) {
    Contents& contents = tensors_[buffer];
    int64_t count = 1;
    contents.shape.clear();
    for (const Expr& extent : buffer->shape) {
      count *= contents.shape.emplace_back(std::max<int64_t>(value(*node(extent)).integer, 0));
    }
    contents.elements.resize(count);
    return contents;
  }

  /// The computes that it reads must have been defined.
  void define(const Buffer& buffer) {
    const Definition& definition = *buffer->definition;
    Contents& contents = allocate(buffer);
    if (definition.self) aliases_[definition.self] = buffer;
    const Nodes indices = nodes(definition.axes);
    std::vector<Sweep> sweeps;
    for (int d = 0; d < std::ssize(indices); ++d) {
      const bool is_ordered = d == definition.ordered_axis;
      sweeps.insert(is_ordered ? sweeps.begin() : sweeps.end(),
                    {indices[d], contents.shape[d], is_ordered && definition.reversed});
    }
    Node& element = *node(definition.value);
    for_each_point(sweeps, [&] { contents.elements[offset(contents, indices, buffer)] = value(element); });
  }

  [[nodiscard]] const Elements& elements(const Buffer& buffer) const { return tensors_.at(buffer).elements; }
  [[nodiscard]] bool exact() const { return exact_; }

 private:
  Nodes nodes(const Exprs& list) {
    Nodes result;
    for (const Expr& e : list) result.push_back(node(e));
    return result;
  }

  Fold fold_of(const Reduction& reduction) {
    const Reducer& reducer = *reduction.reducer;
    return {nodes(reduction.axes), nodes(reduction.extents), nodes(reduction.values), nodes(reducer.left),
            nodes(reducer.right),  nodes(reducer.combined),  nodes(reducer.identity)};
  }

  Node* node(const Expr& e) {
    if (const auto found = nodes_.find(e); found != nodes_.end()) return &found->second;
    Node fresh = {.expr = e, .args = nodes(e->args), .value = e->value};
    for (const Node* arg : fresh.args) {
      for (Node* var : arg->variables) {
        if (std::ranges::count(fresh.variables, var) == 0) fresh.variables.push_back(var);
      }
    }
    if (e->op == Op::Load)
      fresh.tensor = &tensors_.at(aliases_.try_emplace(e->buffer, e->buffer).first->second);
    if (e->op == Op::Reduce) {
      const Fold& fold = folds_[e] = fold_of(reduction_of(e));
      for (Node* axis : fold.axes) std::erase(fresh.variables, axis);
    }
    Node* added = &(nodes_[e] = std::move(fresh));
    if (e->op == Op::Var) added->variables = {added};
    return added;
  }

  void set(Node& var, Scalar value) {
    var.value = value;
    var.time = ++now_;
  }

  template <class Visit>
  void for_each_point(std::span<const Sweep> sweeps, const Visit& visit) {
    if (sweeps.empty()) return visit();
    const auto [index, extent, reversed] = sweeps.front();
    for (int64_t n = 0; n < extent; ++n) {
      set(*index, {reversed ? extent - 1 - n : n});
      for_each_point(sweeps.subspan(1), visit);
    }
  }

  void accumulate(const Fold& fold, size_t depth, Elements& totals, Elements& terms) {
    if (depth < fold.axes.size()) {
      // An enclosing reduction may run over the same axis.
      const Scalar outer = fold.axes[depth]->value;
      for (int64_t n = 0, extent = value(*fold.extents[depth]).integer; n < extent; ++n) {
        set(*fold.axes[depth], {n});
        accumulate(fold, depth + 1, totals, terms);
      }
      return set(*fold.axes[depth], outer);
    }
    for (size_t n = 0; n < terms.size(); ++n) terms[n] = value(*fold.terms[n]);
    for (size_t n = 0; n < terms.size(); ++n) {
      set(*fold.left[n], totals[n]);
      set(*fold.right[n], terms[n]);
    }
    for (size_t n = 0; n < terms.size(); ++n) totals[n] = value(*fold.combined[n]);
  }

  Scalar reduce(const Node& reduction) {
    Fold& fold = folds_.at(reduction.expr);
    std::vector<int64_t> place;
    for (const Node* var : reduction.variables) place.push_back(var->value.integer);
    const auto [entry, is_new] = fold.known.try_emplace(std::move(place));
    if (!is_new) return entry->second;
    Elements totals, terms(fold.terms.size());
    for (Node* identity : fold.identity) totals.push_back(value(*identity));
    accumulate(fold, 0, totals, terms);
    return entry->second = totals[reduction.expr->value.integer];
  }

  int64_t offset(const Contents& contents, const Nodes& indices, const Buffer& buffer) {
    int64_t flat = 0;
    for (size_t d = 0; d < contents.shape.size(); ++d) {
      const int64_t index = value(*indices[d]).integer;
      if (index < 0 || index >= contents.shape[d])
        internal_error("the definition goes outside " + buffer->name + " at " + to_string(indices[d]->expr));
      flat = flat * contents.shape[d] + index;
    }
    return flat;
  }

  Scalar value(Node& node) {
    if (node.args.empty()) return node.value;
    bool is_stale = node.time == 0;
    for (const Node* var : node.variables) is_stale |= var->time > node.time;
    if (is_stale) {
      node.value = compute(node);
      node.time = ++now_;
    }
    return node.value;
  }

  Scalar compute(const Node& node) {
    const Expr& e = node.expr;
    const auto operand = [&](size_t n) { return value(*node.args[n]); };
    switch (e->op) {
      case Op::Affine: {
        auto sum = static_cast<uint64_t>(e->value.integer);
        for (size_t n = 0; n < node.args.size(); ++n) {
          sum += static_cast<uint64_t>(e->coefficients[n]) * operand(n).integer;
        }
        return {static_cast<int64_t>(sum)};
      }
      case Op::Select:
        return operand(operand(0).integer != 0 ? 1 : 2);
      case Op::Load: {
        const bool happens = operand(node.args.size() - 1).integer != 0;
        return happens ? node.tensor->elements[offset(*node.tensor, node.args, e->buffer)] : Scalar{};
      }
      case Op::Reduce:
        return reduce(node);
      case Op::Print:
        return operand(0);
      default:
        break;
    }
    std::array<Scalar, 3> operands;
    for (size_t n = 0; n < node.args.size(); ++n) operands[n] = operand(n);
    const Scalar result =
        apply(e->op, e->dtype(), e->args.back()->dtype(), std::span(operands).first(node.args.size()));
    if (is_float(e->dtype()) && e->op != Op::Cast) {
      const bool approximates = e->op == Op::Pow || (e->op >= Op::Rsqrt && e->op <= Op::Erf);
      exact_ = exact_ && !approximates && is_small_and_coarse(result.real);
    }
    return result;
  }

  std::unordered_map<Expr, Node> nodes_;
  std::unordered_map<Expr, Fold> folds_;
  std::unordered_map<Buffer, Buffer> aliases_;  // a recurrence reads itself under another name
  std::unordered_map<Buffer, Contents> tensors_;
  int64_t now_ = 0;
  bool exact_ = true;
};

/// Those that the arguments need, in the order in which they were made.
std::vector<Buffer> computes_of(const Plan& plan) {
  std::map<uint64_t, Buffer> found;
  std::vector<Buffer> pending, computes;
  for (const Binding& binding : plan.bindings) pending.push_back(binding.buffer);
  while (!pending.empty()) {
    const Buffer next = std::move(pending.back());
    pending.pop_back();
    if (!next || !next->definition || !found.emplace(next->serial, next).second) continue;
    for (const Expr& read : loads_in(next->definition->value)) pending.push_back(read->buffer);
  }
  for (const auto& [serial, compute] : found) computes.push_back(compute);
  return computes;
}

}  // namespace

Reference evaluate_definition(const Plan& plan, const std::vector<int64_t>& sizes,
                              std::vector<Elements> arguments) {
  Evaluator evaluator;
  for (size_t n = 0; n < sizes.size(); ++n) evaluator.set(plan.signature.sizes[n], {sizes[n]});
  const auto role = [&](size_t n) { return plan.signature.arguments[n].role; };
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (role(n) == Argument::Role::scalar) evaluator.set(plan.bindings[n].scalar, arguments[n].at(0));
    if (role(n) == Argument::Role::input) evaluator.allocate(plan.bindings[n].buffer).elements = arguments[n];
  }
  for (const Buffer& compute : computes_of(plan)) evaluator.define(compute);
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (role(n) == Argument::Role::output) arguments[n] = evaluator.elements(plan.bindings[n].buffer);
  }
  return {std::move(arguments), evaluator.exact()};
}

}  // namespace lanewise::testing
