#include "targets/opencl/driver/api.h"

#include <fmt/format.h>

#include "ir/support/error.h"
#include "targets/runtime/shared_library.h"

namespace lanewise::runtime::opencl {
namespace {

std::string_view error_name(cl_int status) {
  switch (status) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
      return "out of memory";
    case CL_OUT_OF_RESOURCES:
      return "out of resources";
    case CL_INVALID_BUFFER_SIZE:
      return "the buffer is larger than the device allows";
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
      return "the block is larger than the device allows for this kernel";
    case CL_INVALID_COMMAND_QUEUE:
      return "the stream is not a command queue";
    case CL_INVALID_CONTEXT:
      return "the objects belong to different contexts";
    case CL_PROFILING_INFO_NOT_AVAILABLE:
      return "the queue was created without CL_QUEUE_PROFILING_ENABLE";
    default:
      return "the driver failed";
  }
}

}  // namespace

const Api& api() {
  static const Api functions = [] {
    const SharedLibrary library("the OpenCL ICD loader", "LANEWISE_OPENCL_LIBRARY",
                                {"libOpenCL.so.1", "libOpenCL.so"});
    Api bound;
#define LANEWISE_BIND(name) library.bind(bound.name, #name);
    LANEWISE_OPENCL_FUNCTIONS(LANEWISE_BIND)
#undef LANEWISE_BIND
    return bound;
  }();
  return functions;
}

void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  throw CallError(fmt::format("OpenCL could not {}: {} (error {})", action, error_name(status), status));
}

}  // namespace lanewise::runtime::opencl
