#pragma once

#include <cstddef>
#include <cstdint>

// The part of XLA's foreign function interface (xla/ffi/api/c_api.h, version 0.1) that a handler needs, so
// that building takes no JAX. Later versions only append to these structures.
namespace lanewise::python::xla {

constexpr int major_version = 0, minor_version = 1;
constexpr int metadata_extension = 1, execute_stage = 3, invalid_argument = 3;

struct Error;

struct Extension {
  size_t size;
  int type;
  Extension* next;
};

struct Version {
  size_t size;
  Extension* extensions;
  int major, minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataRequest {
  Extension base;
  Metadata* metadata;
};

struct NewError {
  size_t size = offsetof(NewError, code) + sizeof(code);
  Extension* extensions = nullptr;
  const char* message = nullptr;
  int code = invalid_argument;
};

struct StreamRequest {
  size_t size = sizeof(StreamRequest);
  Extension* extensions = nullptr;
  void* context = nullptr;
  void* stream = nullptr;
};

struct Api {
  size_t size;
  Extension* extensions;
  Version version;
  void* internal;
  Error* (*create_error)(NewError*);
  void *get_message, *destroy_error, *register_handler;
  Error* (*get_stream)(StreamRequest*);
};

struct Buffer {
  size_t size;
  Extension* extensions;
  int dtype;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

struct Buffers {
  size_t size;
  Extension* extensions;
  int64_t count;
  int* types;
  const Buffer** buffers;
};

struct Scalar {
  int dtype;
  const void* value;
};

struct Attributes {
  size_t size;
  Extension* extensions;
  int64_t count;
  int* types;
  void* names;
  const Scalar** values;
};

struct CallFrame {
  size_t size;
  Extension* extensions;
  const Api* api;
  void* context;
  int stage;
  Buffers operands, results;
  Attributes attributes;
};

}  // namespace lanewise::python::xla
