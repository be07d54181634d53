#include "codegen/opencl/emitter.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/analysis/float8_casts.h"
#include "codegen/analysis/queries.h"
#include "codegen/opencl/names.h"
#include "codegen/opencl/operations.h"
#include "ir/support/error.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using opencl::Precedence;
using opencl::Text;
using namespace ir;

/// OpenCL's vector comparisons give masks whose width depends on the operands, and its vector integers
/// overflow like C's. Scalars avoid both, and a GPU runs the lanes one by one anyway.
Stmt split_vector_operations(const Stmt& body) {
  return Rewriter([](const Expr& e) {
    if (e->type.lanes == 1 || !is_lanewise(e->op) || opencl::Operations::has_vector_form(e)) return e;
    Exprs lanes;
    for (int lane = 0; lane < e->type.lanes; ++lane) {
      Exprs args = e->args;
      for (Expr& arg : args) arg = extract(arg, lane);
      lanes.push_back(with_args(e, std::move(args)));
    }
    return pack(std::move(lanes));
  })(body);
}

bool has_wide_atomics(const Stmt& body) {
  bool found = false;
  for_each_stmt(body, [&](const Stmt& s) {
    found |= as<Atomic>(s) != nullptr && as<Atomic>(s)->value->type.bytes() == 8;
  });
  return found;
}

bool is_register(const Expr& e) {
  return e->op == Op::Load && e->buffer->space == Space::local && is_true(e->predicate());
}

/// Too short to deserve a name.
bool is_trivial(const Expr& e) {
  if (e->op == Op::Extract || is_broadcast(e)) return is_trivial(e->args[0]);
  return e->args.empty() || is_register(e);
}

/// What the text of `e` is made of. Indices that differ by a constant share the rest.
Exprs parts_of(const Expr& e) {
  if (e->op == Op::Affine && e->value.integer != 0) return {e - e->value.integer};
  return is_broadcast(e) ? Exprs{e->args[0]} : e->args;
}

std::string component(const Text& vector, int64_t lane) {
  return fmt::format("{}.s{:x}", vector.within(Precedence::primary), lane);
}

class KernelWriter {
 public:
  KernelWriter(const Launch& launch, bool packed, opencl::Operations& operations)
      : launch_(launch), body_(split_vector_operations(launch.body)), operations_(operations) {
    operations_.set_index_bits(launch.index_bits);
    for_each_stmt(body_, [&](const Stmt& s) {
      for (const Expr& operand : operands_of(s)) count_uses(operand, pure_uses_, false);
    });
    open(packed);
    declare_ids();
    declare_tiles();
    write_body(body_);
    text_ += "}\n";
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  using Counts = std::unordered_map<Expr, int>;
  /// A local buffer, as variables of `width` elements each.
  struct Tile {
    int width = 1;
    std::vector<std::string> variables;
  };

  template <class... Values>
  void line(fmt::format_string<Values...> format, Values&&... values) {
    text_.append(2 * static_cast<size_t>(depth_), ' ');
    text_ += fmt::format(format, std::forward<Values>(values)...) + '\n';
  }

  [[nodiscard]] std::string pointer_type(const Buffer& buffer, int lanes, bool is_const) const {
    return fmt::format("{} {}{}*", buffer->space == Space::global ? "__global" : "__local",
                       is_const ? "const " : "", operations_.stored_type({buffer->dtype, lanes}));
  }

  void open(bool packed) {
    std::vector<std::string> arguments, offsets;
    for (const Buffer& buffer : launch_.buffers) {
      arguments.push_back(fmt::format("{} {}{}", pointer_type(buffer, 1, !writes_to(launch_.body, buffer)),
                                      buffer->may_alias ? "" : "restrict ",
                                      arrays_[buffer] = names_.claim(buffer->name)));
    }
    for (const auto& [var, value] : launch_.parameters) {
      arguments.push_back(fmt::format("const {} {}", operations_.stored_type(var->type), name(var)));
    }
    for (const Buffer& buffer : packed ? std::vector<Buffer>{} : launch_.buffers) {
      offsets.push_back(names_.claim(buffer->name + "_offset"));
      arguments.push_back("const long " + offsets.back());
    }
    text_ = fmt::format("__kernel __attribute__((reqd_work_group_size({})))\nvoid {}(\n    {}) {{\n",
                        fmt::join(launch_.block, ", "), launch_.name, fmt::join(arguments, ",\n    "));
    for (size_t n = 0; n < offsets.size(); ++n) {
      const Buffer& buffer = launch_.buffers[n];
      line("{} += {} / {};", arrays_.at(buffer), offsets[n], size_of(buffer->dtype));
    }
  }

  void declare_ids() {
    for (const auto& [ids, function] :
         {std::pair(launch_.block_ids, "get_group_id"), std::pair(launch_.thread_ids, "get_local_id")}) {
      for (int axis = 0; axis < 3; ++axis) {
        if (!pure_uses_.contains(ids[axis])) continue;
        line("const {} {} = {}({});", operations_.type({}), name(ids[axis]), function, axis);
      }
    }
  }

  void declare_tiles() {
    for (const auto& [buffer, lanes] : widest_register_accesses(body_)) tiles_[buffer].width = lanes;
    const bool tiles_overlap = !launch_.shared_offsets.empty();
    const std::string arena = tiles_overlap ? names_.claim("tiles") : "";
    if (tiles_overlap)
      line("__local uchar {}[{}] __attribute__((aligned(16)));", arena, shared_bytes(launch_));
    for (const Buffer& buffer : buffers_in(body_)) {
      if (buffer->space == Space::local) declare_registers(buffer);
      if (buffer->space != Space::shared) continue;
      if (tiles_overlap) {
        line("{0} {1} = ({0})({2} + {3});", pointer_type(buffer, 1, false),
             arrays_[buffer] = names_.claim(buffer->name), arena, launch_.shared_offsets.at(buffer));
        continue;
      }
      line("__local {} {}[{}] __attribute__((aligned(16)));", operations_.stored_type({buffer->dtype}),
           arrays_[buffer] = names_.claim(buffer->name), *as_integer(buffer->shape[0]));
    }
  }

  /// They start at zero, since C lets a branch on an uninitialised value do anything, even on padding.
  void declare_registers(const Buffer& buffer) {
    constexpr int64_t per_line = 4;
    Tile& tile = tiles_[buffer];
    const int64_t count = ceil_div(*as_integer(buffer->shape[0]), int64_t{tile.width});
    for (int64_t n = 0; n < count; ++n) {
      tile.variables.push_back(
          names_.claim(count == 1 ? buffer->name : fmt::format("{}_{}", buffer->name, n)));
    }
    for (int64_t n = 0; n < count; n += per_line) {
      line("{} {} = 0;", operations_.type({buffer->dtype, tile.width}),
           fmt::join(std::span(tile.variables).subspan(n, std::min(per_line, count - n)), " = 0, "));
    }
  }

  const std::string& name(const Expr& var) {
    const auto [entry, is_new] = named_.try_emplace(var);
    if (is_new) entry->second = names_.claim(var->var->name);
    return entry->second;
  }

  static void count_uses(const Expr& e, Counts& uses, bool reads_only) {
    if ((reads_only && !e->reads_memory) || uses[e]++ > 0) return;
    for (const Expr& part : parts_of(e)) count_uses(part, uses, reads_only);
  }

  std::string temporary(Type type, const Text& value) {
    std::string variable = names_.claim(fmt::format("t{}", temporaries_++));
    line("const {} {} = {};", operations_.type(type), variable, value.code);
    return variable;
  }

  /// What is used twice, or has grown long, becomes a variable: for the rest of its block, or, if it reads
  /// memory, of its statement.
  Text value(const Expr& e) {
    constexpr size_t longest_inline = 100;
    if (const auto found = named_.find(e); found != named_.end()) return {found->second};
    Text text = spell(e);
    const bool is_shared = (e->reads_memory ? read_uses_ : pure_uses_)[e] > 1;
    const bool is_offset = e->op == Op::Affine && e->value.integer != 0;
    if (is_trivial(e) || (text.code.size() <= longest_inline && (!is_shared || is_offset))) return text;
    (e->reads_memory ? statement_values_ : block_values_).push_back(e);
    return {named_[e] = temporary(e->type, text)};
  }

  Text spell(const Expr& e) {
    if (e->op == Op::Const) return operations_.constant(e->dtype(), e->value);
    if (e->op == Op::Affine) return sum(e);
    if (e->op == Op::Load) return read(e);
    if (e->op == Op::Extract) {
      const Expr& vector = e->args[0];
      if (!is_register(vector)) return {component(value(vector), e->value.integer)};
      return {element(vector->buffer, *as_integer(vector->indices()[0]) + e->value.integer)};
    }
    std::vector<Text> operands;
    for (const Expr& part : parts_of(e)) operands.push_back(value(part));
    return e->op == Op::Pack ? vector_of(e->type, operands) : operations_.apply(e, operands);
  }

  [[nodiscard]] Text vector_of(Type type, const std::vector<Text>& lanes) const {
    std::string list;
    for (const Text& lane : lanes) list += (list.empty() ? "" : ", ") + lane.code;
    // A cast of a lone bool to a vector would set every bit.
    if (type.dtype == bool_ && lanes.size() == 1) list = "(uchar)" + lanes[0].within(Precedence::unary);
    return {fmt::format("({})({})", operations_.type(type), list), Precedence::unary};
  }

  Text sum(const Expr& e) {
    std::string code;
    const auto add = [&](int64_t sign, const std::string& term) {
      code += (code.empty() ? (sign < 0 ? "-" : "") : sign < 0 ? " - " : " + ") + term;
    };
    if (const int64_t offset = e->value.integer; offset != 0) {
      code = value(parts_of(e)[0]).within(Precedence::sum);
      add(offset, fmt::to_string(std::abs(offset)));
      return {code, Precedence::sum};
    }
    for (size_t n = 0; n < e->args.size(); ++n) {
      const int64_t factor = std::abs(e->coefficients[n]);
      const std::string atom = value(e->args[n]).within(Precedence::product);
      add(e->coefficients[n], factor == 1 ? atom : fmt::format("{} * {}", atom, factor));
    }
    return {code, Precedence::sum};
  }

  [[nodiscard]] std::string element(const Buffer& buffer, int64_t index) const {
    const Tile& tile = tiles_.at(buffer);
    const std::string& variable = tile.variables[index / tile.width];
    return tile.width == 1 ? variable : component({variable}, index % tile.width);
  }

  /// The lvalue of an access, or one for each lane where it is no single variable.
  std::vector<Text> place(const Buffer& buffer, const Expr& index, int lanes, bool is_const) {
    if (buffer->space != Space::local) {
      const std::string first = fmt::format("{}[{}]", arrays_.at(buffer), value(index).code);
      if (lanes == 1) return {{first}};
      return {{fmt::format("*({})&{}", pointer_type(buffer, lanes, is_const), first), Precedence::unary}};
    }
    const int64_t first = *as_integer(index);
    const Tile& tile = tiles_.at(buffer);
    if (lanes == tile.width && first % lanes == 0) return {{tile.variables[first / lanes]}};
    std::vector<Text> elements;
    for (int lane = 0; lane < lanes; ++lane) elements.push_back({element(buffer, first + lane)});
    return elements;
  }

  Text read(const Expr& e) {
    const std::vector<Text> parts = place(e->buffer, e->indices()[0], e->type.lanes, true);
    Text text = parts.size() == 1 ? parts[0] : vector_of(e->type, parts);
    if (e->dtype() == bool_ && e->buffer->space == Space::global) {
      text = {fmt::format("min({}, ({})(1))", text.code, operations_.stored_type(e->type))};
    }
    if (is_true(e->predicate())) return text;
    const std::string type = operations_.type(e->type);
    Text choice = {fmt::format("{} ? {} : ({})(0)", value(e->predicate()).within(Precedence::conjunction),
                               text.code, type),
                   Precedence::loose};
    if (e->type.lanes > 1 || size_of(e->dtype()) >= 4) return choice;
    return {fmt::format("({})({})", type, choice.code), Precedence::unary};  // ?: promotes to int
  }

  void write(const Store& store) {
    const Type type = store.value->type;
    const std::string guard =
        is_true(store.predicate) ? "" : fmt::format("if ({}) ", value(store.predicate).code);
    const std::vector<Text> parts = place(store.buffer, store.indices[0], type.lanes, false);
    const Text stored = value(store.value);
    if (parts.size() == 1) return line("{}{} = {};", guard, parts[0].code, stored.code);
    const Text whole = {temporary(type, stored)};
    std::string assignments;
    for (int lane = 0; lane < type.lanes; ++lane) {
      assignments += fmt::format(" {} = {};", parts[lane].code, component(whole, lane));
    }
    line("{}{{{} }}", guard, assignments);
  }

  void write(const For& loop) {
    Text extent = value(loop.extent);
    if (loop.extent->reads_memory) extent = {temporary({}, extent)};
    line("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", operations_.type({}), name(loop.var),
         extent.within(Precedence::sum));
    write_nested(loop.body);
    line("}}");
  }

  void write(const If& choice) {
    line("if ({}) {{", value(choice.condition).code);
    write_nested(choice.then);
    if (!is_empty(choice.otherwise)) {
      line("}} else {{");
      write_nested(choice.otherwise);
    }
    line("}}");
  }

  void write(const Let& let) {
    const Text text = value(let.value);
    line("const {} {} = {};", operations_.type(let.var->type), name(let.var), text.code);
  }

  /// Blocks never wait for each other here, so none awaits or stores.
  void write(const Atomic& atomic) {
    invariant(atomic.op != AtomicOp::await && atomic.op != AtomicOp::store, "a wait in OpenCL C");
    const Type type = atomic.value->type;
    const std::string predicate = value(atomic.predicate).within(Precedence::conjunction);
    const std::string pointer =
        fmt::format("(volatile {} {}*)&{}", atomic.buffer->space == shared ? "__local" : "__global",
                    operations_.type(type), place(atomic.buffer, atomic.indices[0], 1, false)[0].code);
    const std::string access = atomic.op == AtomicOp::load
                                   ? "*" + pointer
                                   : fmt::format("{}_{}({}, {})", type.bytes() == 8 ? "atom" : "atomic",
                                                 atomic.op == AtomicOp::add       ? "add"
                                                 : atomic.op == AtomicOp::minimum ? "min"
                                                                                  : "max",
                                                 pointer, value(atomic.value).code);
    if (!atomic.var.defined()) return line("if ({}) {};", predicate, access);
    line("const {} {} = {} ? {} : 0;", operations_.type(type), name(atomic.var), predicate, access);
  }

  void write(const Print& print) {
    std::string format = opencl::escaped_for_printf(print.text), arguments;
    for (const Expr& shown : print.values) {
      const DType type = shown->dtype();
      format += type == f64 ? " %.17g" : is_float(type) ? " %.9g" : type == u64 ? " %lu" : " %ld";
      const DType wide = type == f64 || type == u64 ? type : is_float(type) ? f32 : i64;
      arguments += ", " + value(cast(wide, shown)).code;
    }
    line("printf(\"{}\\n\"{});", format, arguments);
  }

  void write(const Block& nested) {
    line("{{");
    write_nested(make(nested));
    line("}}");
  }

  void write(const Barrier& /*barrier*/) { line("barrier(CLK_LOCAL_MEM_FENCE);"); }
  void write(const ScheduleFence& /*fence*/) {}
  void write(const auto& /*other*/) { internal_error("a statement that OpenCL C lacks"); }

  void forget(Exprs& values, size_t kept) {
    for (; values.size() > kept; values.pop_back()) named_.erase(values.back());
  }

  void write_body(const Stmt& body) {
    const size_t outer = block_values_.size();
    for (const Stmt& s : statements(body)) {
      forget(statement_values_, 0);
      read_uses_ = {};
      for (const Expr& operand : operands_of(s)) count_uses(operand, read_uses_, true);
      match(s, [&](const auto& statement) { write(statement); });
    }
    forget(block_values_, outer);
  }

  void write_nested(const Stmt& body) {
    ++depth_;
    write_body(body);
    --depth_;
  }

  const Launch& launch_;
  Stmt body_;
  opencl::Operations& operations_;
  opencl::Names names_;
  std::unordered_map<Buffer, std::string> arrays_;
  std::unordered_map<Buffer, Tile> tiles_;
  std::unordered_map<Expr, std::string> named_;
  Exprs block_values_, statement_values_;
  Counts pure_uses_, read_uses_;  // in the whole kernel, and in this statement
  int temporaries_ = 0, depth_ = 1;
  std::string text_;
};

}  // namespace

std::string emit_opencl(const Program& program, bool offers_ptx) {
  opencl::Operations operations(offers_ptx);
  std::vector<std::string> kernels;
  for (const Launch& launch : program.launches) {
    kernels.push_back(
        KernelWriter(without_float8_casts(launch), program.assumptions.packed, operations).text());
  }
  const bool needs_f64 = std::ranges::any_of(program.launches, uses_f64, &Launch::body);
  std::string extensions = needs_f64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "";
  if (std::ranges::any_of(program.launches, has_wide_atomics, &Launch::body)) {
    for (const char* part : {"base", "extended"})
      extensions += fmt::format("#pragma OPENCL EXTENSION cl_khr_int64_{}_atomics : enable\n", part);
  }
  return fmt::format("#pragma OPENCL FP_CONTRACT OFF\n{}\n{}{}", extensions, operations.definitions(),
                     fmt::join(kernels, "\n"));
}

}  // namespace lanewise::codegen
