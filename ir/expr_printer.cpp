#include "ir/expr_printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "ir/approximate.h"
#include "ir/printer.h"
#include "ir/support/large_stack.h"
#include "ir/visit.h"

namespace lanewise::ir {
namespace {

using Precedence = ExprPrinter::Precedence;
using enum ExprPrinter::Precedence;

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

}  // namespace

void ExprPrinter::add_line(const std::string& line) {
  text_ += std::string(2 * static_cast<size_t>(depth_), ' ') + line + '\n';
}

const std::string& ExprPrinter::name(const void* identity, const std::string& wanted) {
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
const std::string& ExprPrinter::name(const Buffer& buffer) { return name(buffer.get(), buffer->name); }

void ExprPrinter::name_shared_parts(std::span<const Expr> roots) {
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
        temporaries_[e] = fmt::format("${}", temporary_count_++);
        add_line(temporaries_[e] + " = " + value);
      }
      sizes[e] = temporaries_.contains(e) ? 1 : size;
    });
  }
}

std::string ExprPrinter::joined(std::span<const Expr> list) {
  std::vector<std::string> parts;
  for (const Expr& e : list) parts.push_back(text(e));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string ExprPrinter::text(const Expr& e, int context) {
  if (const auto found = temporaries_.find(e); found != temporaries_.end()) return found->second;
  if (is_approximate(e))
    return fmt::format("fast.{}({})", e->op == Op::Div ? "divide" : name_of(e->op), joined(e->args));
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

std::string ExprPrinter::affine_text(const Expr& e) {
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

std::string ExprPrinter::place(const Buffer& buffer, std::span<const Expr> indices, int lanes) {
  const std::string& array = name(buffer);
  return fmt::format("{}[{}{}]", array, joined(indices), lanes > 1 ? fmt::format(" :+ {}", lanes) : "");
}

std::string ExprPrinter::call_text(const Expr& e) {
  const std::span<const Expr> args = e->args;
  switch (e->op) {
    case Op::Const:
      return constant_text(e);
    case Op::Var:
      return name(e.get(), e->var->name);
    case Op::Cast:
      return fmt::format("{}({})", type_text(e->type), text(args[0]));
    case Op::Bitcast:
      return fmt::format("bitcast({}, {})", text(args[0]), type_text(e->type));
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

std::string ExprPrinter::range_text(const Expr& var, const Expr& extent, std::string_view kind) {
  const std::string counter = text(var);
  return fmt::format("for {} in {}({})", counter, kind, text(extent));
}

std::string to_string(const Expr& e) {
  ExprPrinter printer;
  const std::string value = with_large_stack([&] {
    printer.name_shared_parts({&e, 1});
    return printer.text(e);
  });
  return printer.take() + value;
}

std::string to_string(std::span<const Expr> list) {
  ExprPrinter printer;
  const std::string values = with_large_stack([&] {
    printer.name_shared_parts(list);
    return printer.joined(list);
  });
  return fmt::format("{}[{}]", printer.take(), values);
}

std::string brief(const Expr& e) {
  constexpr size_t longest = 120;
  std::string text = to_string(e);
  text.erase(0, text.rfind('\n') + 1);
  if (text.size() <= longest) return text;
  return text.substr(0, text.rfind(' ', longest)) + " ...";
}

}  // namespace lanewise::ir
