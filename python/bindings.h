#pragma once

#include "python/convert.h"

namespace lanewise::python {

void bind_expressions(py::module_& module);
void bind_tensors(py::module_& module);
void bind_computes(py::module_& module);
void bind_ops(py::module_& module);
void bind_schedules(py::module_& module);
void bind_arrays(py::module_& module);
void bind_devices(py::module_& module);
void bind_reports(py::module_& module);
void bind_knobs(py::module_& module);
void bind_kernels(py::module_& module);
void bind_xla(py::module_& module);
void bind_building(py::module_& module);
void bind_tuning(py::module_& module);

}  // namespace lanewise::python
