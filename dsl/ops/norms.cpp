// Softmax and the norms.
#include "dsl/ops/indexing.h"
#include "dsl/ops/ops.h"

namespace lanewise::ops {
namespace {

using Formula = std::function<Expr(const Indices&)>;

/// The lines of a tensor along one axis.
class Lines {
 public:
  Lines(const Tensor& x, int axis, std::string name)
      : x_(x), axis_(axis_of(x, axis, name)), name_(std::move(name)) {
    require(is_float(x.dtype()), "{} needs floats, but is given {}", name_, described(x));
  }

  [[nodiscard]] Expr length() const { return x_.shape()[axis_]; }

  /// Gives, for any point, the reduction of its line.
  Formula reduced(Expr (*reduce)(const Expr&, const ReduceAxes&), const Formula& term,
                  const std::string& what) const {
    const ReduceAxis k = reduce_axis(length());
    const auto line = [&](const Indices& at) { return reduce(term(inserted(at, axis_, k)), k); };
    return [totals = compute_indexed(without(x_.shape(), axis_), line, name_ + what),
            axis = axis_](const Indices& at) { return totals.at(without(at, axis)); };
  }

  [[nodiscard]] Formula below_top() const {
    const Formula top = reduced(reduce_max, [&](const Indices& at) { return x_.at(at); }, "_top");
    return [=, this](const Indices& at) { return x_.at(at) - top(at); };
  }

  [[nodiscard]] Tensor result(const Formula& value, const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {}) const {
    for (const std::optional<Tensor>& vector : {weight, bias}) {
      if (!vector) continue;
      require(vector->shape().size() == 1 && are_equal(vector->shape()[0], length()),
              "{} of {} cannot take {}, which is not as long as a row", name_, described(x_),
              described(*vector));
    }
    return compute_indexed(
        x_.shape(),
        [&](const Indices& at) {
          const Expr scaled = weight ? value(at) * (*weight)(at[axis_]) : value(at);
          return like(x_, bias ? scaled + (*bias)(at[axis_]) : scaled);
        },
        name_);
  }

  /// `value`, over the root of its mean square.
  [[nodiscard]] Formula normalised(const Formula& value, double eps) const {
    const Formula squares =
        reduced(sum, [&](const Indices& at) { return value(at) * value(at); }, "_squares");
    return [=, this](const Indices& at) { return value(at) * rsqrt(squares(at) / length() + eps); };
  }

 private:
  const Tensor& x_;
  size_t axis_;
  std::string name_;
};

}  // namespace

Tensor softmax(const Tensor& x, int axis) {
  const Lines lines(x, axis, "softmax");
  const Formula shifted = lines.below_top(), weight = [&](const Indices& at) { return exp(shifted(at)); };
  const Formula total = lines.reduced(sum, weight, "_total");
  return lines.result([&](const Indices& at) { return weight(at) / total(at); });
}

Tensor log_softmax(const Tensor& x, int axis) {
  const Lines lines(x, axis, "log_softmax");
  const Formula shifted = lines.below_top();
  const Formula total = lines.reduced(sum, [&](const Indices& at) { return exp(shifted(at)); }, "_total");
  return lines.result([&](const Indices& at) { return shifted(at) - log(total(at)); });
}

Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                  double eps) {
  const Lines rows(x, -1, "layer_norm");
  const Formula total = rows.reduced(sum, [&](const Indices& at) { return x.at(at); }, "_total");
  return rows.result(
      rows.normalised([&](const Indices& at) { return x.at(at) - total(at) / rows.length(); }, eps), weight,
      bias);
}

Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight, double eps) {
  const Lines rows(x, -1, "rms_norm");
  return rows.result(rows.normalised([&](const Indices& at) { return x.at(at); }, eps), weight);
}

}  // namespace lanewise::ops
