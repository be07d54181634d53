#include "ir/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/visit.h"

namespace lanewise::ir {
namespace {

enum Precedence : uint8_t {
  loosest,
  comparison,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  additive,
  multiplicative,
  prefix
};

std::optional<Precedence> precedence_of(Op op) {
  if (is_comparison(op)) return comparison;
  switch (op) {
    case Op::Or:
      return bit_or;
    case Op::Xor:
      return bit_xor;
    case Op::And:
      return bit_and;
    case Op::Shl:
    case Op::Shr:
      return shift;
    case Op::Affine:
    case Op::Add:
    case Op::Sub:
      return additive;
    case Op::Mul:
    case Op::Div:
    case Op::Mod:
      return multiplicative;
    case Op::Not:
    case Op::Neg:
      return prefix;
    default:
      return std::nullopt;
  }
}

std::string type_text(Type type) {
  return type.lanes == 1 ? std::string(name_of(type.dtype))
                         : fmt::format("{}x{}", name_of(type.dtype), type.lanes);
}

std::string constant_text(const Expr& e) {
  const DType type = e->dtype();
  if (type == DType::index) return fmt::to_string(e->value.integer);
  if (type == bool_) return is_true(e) ? "True" : "False";
  if (type == f32) {
    const std::string digits = fmt::to_string(static_cast<float>(e->value.real));
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  if (is_float(type)) return fmt::format("{}({})", name_of(type), e->value.real);
  if (type == u64) return fmt::format("u64({})", static_cast<uint64_t>(e->value.integer));
  return fmt::format("{}({})", name_of(type), e->value.integer);
}

class Printer {
 public:
  explicit Printer(Expr marked = {}) : marked_(std::move(marked)) {}

  std::string take() { return std::move(text_); }

  /// The text of `list`, after any lines that name its large shared parts.
  std::string expressions(std::span<const Expr> list) {
    name_shared_parts(list);
    return joined(list);
  }

  void statement(const Stmt& s) {
    name_shared_parts(operands_of(s));
    match(s, [this](const auto& kind) { print(kind); });
  }

  void program(const Program& program) {
    for (size_t n = 0; n < program.bindings.size(); ++n) {
      const Binding& binding = program.bindings[n];
      const Argument& argument = program.signature.arguments[n];
      if (!binding.buffer) {
        line("scalar {}: {}", text(binding.scalar), name_of(argument.dtype));
        continue;
      }
      line("{} {}: {}[{}]{}{}", argument.role == Argument::Role::output ? "output" : "input",
           name(binding.buffer), name_of(argument.dtype), joined(argument.shape),
           binding.strides.empty() ? "" : fmt::format(", strides [{}]", joined(binding.strides)),
           binding.buffer->may_alias ? ", may alias" : "");
    }
    for (const Buffer& buffer : program.workspace) declare("workspace", buffer);
    if (!is_true(program.condition)) line("assume {}", text(program.condition));
    for (const Launch& launch : program.launches) print(launch);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += std::string(2 * static_cast<size_t>(depth_), ' ') +
             fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  const std::string& name(const void* identity, const std::string& wanted) {
    std::string& chosen = names_[identity];
    if (chosen.empty()) {
      const bool is_plain = !wanted.empty() && std::ranges::none_of(wanted, [](unsigned char c) {
        return c < 128 && std::isalnum(c) == 0 && c != '_' && c != '.';
      });
      const std::string stem = is_plain ? wanted : fmt::format("{:?}", wanted);
      for (chosen = stem; !taken_.insert(chosen).second;)
        chosen = fmt::format("{}_{}", stem, ++suffixes_[stem]);
    }
    return chosen;
  }
  const std::string& name(const Buffer& buffer) { return name(buffer.get(), buffer->name); }

  /// A shared graph would print as a tree of exponential size.
  void name_shared_parts(std::span<const Expr> roots) {
    constexpr int deepest_tree = 8, largest_repeat = 24;
    temporaries_.clear();
    for (const Expr& root : roots) {
      if (root->depth <= deepest_tree) continue;
      std::unordered_map<Expr, int> uses, sizes;
      for_each_node(root, [&](const Expr& e) {
        for (const Expr& arg : e->args) ++uses[arg];
      });
      for_each_node(root, [&](const Expr& e) {
        int size = 1;
        for (const Expr& arg : e->args) size += sizes[arg];
        if (uses[e] > 1 && size > largest_repeat && !temporaries_.contains(e)) {
          const std::string value = text(e);
          line("{} = {}", temporaries_[e] = fmt::format("${}", temporary_count_++), value);
        }
        sizes[e] = temporaries_.contains(e) ? 1 : size;
      });
    }
  }

  std::string joined(std::span<const Expr> list) {
    std::vector<std::string> parts;
    for (const Expr& e : list) parts.push_back(text(e));
    return fmt::to_string(fmt::join(parts, ", "));
  }

  std::string text(const Expr& e, int context = loosest) {
    if (const auto found = temporaries_.find(e); found != temporaries_.end()) return found->second;
    const auto own = precedence_of(e->op);
    if (!own) return call_text(e);
    std::string result;
    if (e->op == Op::Affine) {
      result = affine_text(e);
    } else if (own == prefix) {
      result = fmt::format("{}{}", name_of(e->op), text(e->args[0], prefix));
    } else {
      const std::string left = text(e->args[0], *own + (own == comparison ? 1 : 0));
      const bool floors = e->op == Op::Div && !is_float(e->dtype());
      result = fmt::format("{} {} {}", left, floors ? "//" : name_of(e->op), text(e->args[1], *own + 1));
    }
    return *own < context ? fmt::format("({})", result) : result;
  }

  std::string affine_text(const Expr& e) {
    std::string result;
    const auto append = [&](int64_t sign, const std::string& term) {
      result += (result.empty() ? (sign < 0 ? "-" : "") : (sign < 0 ? " - " : " + ")) + term;
    };
    for (size_t n = 0; n < e->args.size(); ++n) {
      const int64_t coefficient = e->coefficients[n];
      const std::string atom = text(e->args[n], coefficient < 0 && n == 0 ? prefix : multiplicative);
      append(coefficient,
             std::abs(coefficient) == 1 ? atom : fmt::format("{} * {}", atom, std::abs(coefficient)));
    }
    if (e->value.integer != 0) append(e->value.integer, fmt::to_string(std::abs(e->value.integer)));
    return result;
  }

  std::string place(const Buffer& buffer, std::span<const Expr> indices, int lanes) {
    const std::string& array = name(buffer);
    return fmt::format("{}[{}{}]", array, joined(indices), lanes > 1 ? fmt::format(" :+ {}", lanes) : "");
  }

  std::string call_text(const Expr& e) {
    const std::span<const Expr> args = e->args;
    switch (e->op) {
      case Op::Const:
        return constant_text(e);
      case Op::Var:
        return name(e.get(), e->var->name);
      case Op::Cast:
        return fmt::format("{}({})", type_text(e->type), text(args[0]));
      case Op::Extract:
        return fmt::format("{}.{}", text(args[0], prefix + 1), e->value.integer);
      case Op::Print:
        return fmt::format("debug_print({:?}, {})", e->text, joined(args));
      case Op::Table: {
        const std::string entries = joined(args.subspan(1));
        return fmt::format("({})[{}]", entries, text(args[0]));
      }
      case Op::Pack: {
        const bool repeats = std::ranges::count(args, args[0]) == std::ssize(args);
        return fmt::format("{}({})", type_text(e->type), joined(repeats ? args.first(1) : args));
      }
      case Op::Load: {
        const std::string read = place(e->buffer, e->indices(), e->type.lanes);
        return is_true(e->predicate()) ? read : fmt::format("({} if {} else 0)", read, text(e->predicate()));
      }
      case Op::Reduce: {
        const Reduction reduction = reduction_of(e);
        std::string inside = joined(reduction.values);
        for (size_t n = 0; n < reduction.axes.size(); ++n)
          inside += " " + range_text(reduction.axes[n], reduction.extents[n]);
        return fmt::format("{}({})", e->reducer->name, inside);
      }
      default:
        return fmt::format("{}({})", name_of(e->op), joined(args));
    }
  }

  std::string range_text(const Expr& var, const Expr& extent, std::string_view kind = "range") {
    const std::string counter = text(var);
    return fmt::format("for {} in {}({})", counter, kind, text(extent));
  }

  std::string where(const Expr& predicate) {
    return is_true(predicate) ? "" : fmt::format("if {}: ", text(predicate));
  }

  void indented(const Stmt& s) {
    ++depth_;
    is_empty(s) ? line("pass") : statement(s);
    --depth_;
  }

  void declare(std::string_view kind, const Buffer& buffer) {
    line("{} {}: {}[{}]", kind, name(buffer), name_of(buffer->dtype), joined(buffer->shape));
  }

  void print(const Launch& launch) {
    line("launch {}:  # grid [{}], block [{}], {}-bit indices", launch.name, joined(launch.grid),
         fmt::join(launch.block, ", "), launch.index_bits);
    ++depth_;
    if (launch.cluster > 1) line("clusters of {} blocks", launch.cluster);
    if (launch.steps != Expr(1)) line("repeat {}", range_text(launch.step, launch.steps));
    for (const Buffer& buffer : launch.buffers)
      line("pointer {}, aligned to {}", name(buffer), buffer->alignment);
    for (const auto& [var, value] : launch.parameters) {
      const std::string parameter = text(var);
      line("parameter {} = {}", parameter, text(value));
    }
    for (const Space space : {Space::shared, Space::local}) {
      for (const Buffer& buffer : buffers_in(launch, space)) declare(name_of(space), buffer);
    }
    --depth_;
    indented(launch.body);
  }

  void print(const Block& list) {
    for (const Stmt& s : list.body) statement(s);
  }

  void print(const For& loop) {
    const std::string_view kind = loop.kind == LoopKind::bound        ? name_of(loop.axis)
                                  : loop.kind == LoopKind::unrolled   ? "unrolled"
                                  : loop.kind == LoopKind::vectorized ? "vectorized"
                                                                      : "range";
    line("{}:{}{}", range_text(loop.var, loop.extent, kind),
         loop.buffers > 1 ? fmt::format("  # pipelined, {} buffers", loop.buffers) : "",
         loop.var == marked_ ? "  # <--- here" : "");
    indented(loop.body);
  }

  void print(const If& choice) {
    line("if {}:", text(choice.condition));
    indented(choice.then);
    if (is_empty(choice.otherwise)) return;
    line("else:");
    indented(choice.otherwise);
  }

  void print(const Let& let) {
    const std::string value = text(let.value);
    line("{} = {}", text(let.var), value);
  }

  void assign(const Buffer& buffer, const Exprs& indices, const Expr& value, const Expr& predicate,
              std::string_view sign) {
    const std::string condition = where(predicate);
    const std::string target = place(buffer, indices, value->type.lanes);
    line("{}{} {} {}", condition, target, sign, text(value));
  }
  void print(const Store& store) { assign(store.buffer, store.indices, store.value, store.predicate, "="); }
  void print(const AsyncCopy& copy) {
    assign(copy.buffer, copy.indices, copy.source, copy.predicate, "= async");
  }
  void print(const AsyncCommit& /*commit*/) { line("async_commit()"); }
  void print(const AsyncWait& wait) { line("async_wait(pending={})", wait.pending); }
  void print(const Barrier& barrier) {
    line("{}barrier({})", barrier.whole_cluster ? "cluster_" : "",
         barrier.threads > 0 ? fmt::format("threads={}", barrier.threads) : "");
  }
  void print(const ScheduleFence& /*fence*/) { line("schedule_fence()"); }
  void print(const Print& message) { line("print({:?}, {})", message.text, joined(message.values)); }

  void print(const Shuffle& shuffle) {
    constexpr std::array modes = {"xor", "index", "up", "down"};
    const std::string operands = joined(Exprs{shuffle.value, shuffle.operand});
    line("{} = shuffle_{}({})", text(shuffle.var), modes[static_cast<size_t>(shuffle.mode)], operands);
  }

  void print(const Produce& produce) {
    for (const Buffer& buffer : produce.buffers) declare(name_of(buffer->space), buffer);
    statement(produce.body);
  }

  void print(const Copy& copy) {
    constexpr std::array scopes = {"thread", "wave", "warpgroup", "block"};
    Exprs extents;
    for (const Expr& coordinate : copy.coordinates) extents.push_back(coordinate->var->extent);
    line("for {} in whole_{}({}):", joined(copy.coordinates), scopes[static_cast<size_t>(copy.scope)],
         joined(extents));
    indented(make(copy.element));
  }

  void print(const Mma& mma) {
    const std::string box = joined(Exprs{mma.m, mma.n, mma.k});
    line("for {} in tensorized_{}({}):", box, mma.scope == Scope::wave ? "wave" : "warpgroup",
         joined(Exprs{mma.m->var->extent, mma.n->var->extent, mma.k->var->extent}));
    for (size_t n = 0; n < mma.a.size(); ++n) {
      const std::string total = text(mma.accumulator), a = text(mma.a[n], prefix);
      line("  {} += {} * {}", total, a, text(mma.b[n], prefix));
    }
  }

  /// Consecutive words of registers, or a place in memory.
  std::string span_text(const Exprs& words) {
    if (words.empty()) return "";
    return place(words[0]->buffer, words[0]->indices(),
                 words[0]->type.lanes * static_cast<int>(words.size()));
  }

  void print(const MatrixMultiply& multiply) {
    const std::string total = span_text(multiply.accumulator), a = span_text(multiply.a);
    line("{} += {}({}{}, {}{})", total, multiply.instruction->name, a, multiply.a_transposed ? ".T" : "",
         span_text(multiply.b), multiply.b_transposed ? ".T" : "");
  }

  void print(const MatrixSync& sync) {
    constexpr std::array steps = {"open", "close", "wait"};
    line("matrix_{}({})", steps[static_cast<size_t>(sync.step)],
         sync.pending > 0 ? fmt::format("pending={}", sync.pending) : span_text(sync.registers));
  }

  void print(const MatrixLoad& transfer) {
    const std::string registers = span_text(transfer.registers);
    line("{} = load_matrices({}){}", registers, text(transfer.row), transfer.transposed ? ".T" : "");
  }

  void print(const Signal& signal) {
    constexpr std::array actions = {"init", "arrive", "wait"};
    line("signal_{}({}){}", actions[static_cast<size_t>(signal.action)],
         joined(Exprs{signal.place, signal.value}), signal.whole_cluster ? "  # whole cluster" : "");
  }

  void print(const TensorCopy& copy) {
    const std::string tile = text(copy.tile), origin = joined(copy.origin), shape = joined(copy.shape);
    const std::string box = fmt::format("tensor_box({}, origin=[{}], box=[{}], shape=[{}], strides=[{}])",
                                        name(copy.tensor->buffer), origin, fmt::join(copy.box, ", "), shape,
                                        joined(copy.strides));
    if (copy.is_store()) return line("{} = async {}", box, tile);
    line("{} = async {}, counted by {}{}", tile, box, text(copy.signal),
         copy.issuer >= 0 ? fmt::format("  # block {} loads it for the cluster", copy.issuer) : "");
  }

  void print(const RegisterLimit& limit) {
    line("limit_registers({}, at_launch={})", limit.count, limit.at_launch);
  }
  void print(const TensorStoreWait& wait) { line("tensor_store_wait({})", name(wait.tile->buffer)); }

  void print(const AllReduce& all) {
    std::vector<std::string_view> axes;
    for (const ThreadAxis axis : all.axes) axes.push_back(name_of(axis));
    line("{}({}) across {}", all.reducer->name, joined(all.registers), fmt::join(axes, ", "));
  }

  Expr marked_;
  std::string text_;
  int depth_ = 0;
  std::unordered_map<const void*, std::string> names_;
  std::set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
  std::unordered_map<Expr, std::string> temporaries_;
  int temporary_count_ = 0;
};

}  // namespace

std::string to_string(const Expr& e) {
  Printer printer;
  const std::string value = printer.expressions({&e, 1});
  return printer.take() + value;
}

std::string to_string(std::span<const Expr> list) {
  Printer printer;
  const std::string values = printer.expressions(list);
  return fmt::format("{}[{}]", printer.take(), values);
}

std::string to_string(const Stmt& s, const Expr& marked) {
  Printer printer(marked);
  printer.statement(s);
  return printer.take();
}

std::string to_string(const Program& program) {
  Printer printer;
  printer.program(program);
  return printer.take();
}

}  // namespace lanewise::ir
