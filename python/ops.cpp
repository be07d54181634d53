// lanewise.ops gives these their public names, their defaults and their descriptions.
#include "dsl/ops/ops.h"

#include "python/bindings.h"

namespace lanewise::python {

void bind_ops(py::module_& module) {
  using Numbers = std::vector<int64_t>;
  const auto pair = [](const ops::Ranked& ranked) { return std::pair(ranked.values, ranked.positions); };
  py::module_ inner = module.def_submodule("_ops");
  inner.def("matmul", ops::matmul);
  inner.def("attention", ops::attention);
  inner.def("conv",
            [](const Tensor& x, const Tensor& weight, const std::array<Numbers, 3>& window, int64_t groups) {
              return ops::conv(x, weight, {window[0], window[1], window[2]}, groups);
            });
  inner.def("conv_transpose",
            [](const Tensor& x, const Tensor& weight, const std::array<Numbers, 4>& window, int64_t groups) {
              return ops::conv_transpose(x, weight, {window[0], window[1], window[2]}, groups, window[3]);
            });
  for (const auto& [name, pool] :
       {std::pair("max_pool", &ops::max_pool), std::pair("avg_pool", &ops::avg_pool)}) {
    inner.def(name, [pool](const Tensor& x, const std::array<Numbers, 4>& window) {
      return pool(x, window[0], {window[1], window[2], window[3]});
    });
  }
  inner.def("softmax", ops::softmax);
  inner.def("log_softmax", ops::log_softmax);
  inner.def("layer_norm", ops::layer_norm);
  inner.def("rms_norm", ops::rms_norm);
  inner.def("reshape",
            [](const Tensor& x, py::handle shape) { return ops::reshape(x, to_exprs(shape, "reshape")); });
  inner.def("transpose", ops::transpose);
  inner.def("concatenate", ops::concatenate);
  inner.def("pad", [](const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths,
                      const std::string& mode,
                      py::handle value) { return ops::pad(x, widths, mode, to_expr(value, "pad")); });
  for (const auto& [name, draw] :
       {std::pair("random_uniform", &ops::random_uniform), std::pair("random_normal", &ops::random_normal)}) {
    inner.def(name, [name, draw](py::handle shape, py::handle seed, py::handle stream) {
      return draw(to_exprs(shape, name), to_expr(seed, name), to_expr(stream, name));
    });
  }
  inner.def("sort",
            [=](const Tensor& x, int axis, bool descending) { return pair(ops::sort(x, axis, descending)); });
  inner.def("top_k", [=](const Tensor& x, int64_t k, int axis) { return pair(ops::top_k(x, k, axis)); });
}

}  // namespace lanewise::python
