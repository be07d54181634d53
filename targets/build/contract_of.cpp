#include "targets/build/contract_of.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ir/printer.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"
#include "ir/visit.h"
#include "targets/build/formula_of.h"

namespace lanewise::targets {
namespace {

using runtime::Contract;
using runtime::Formula;
using Role = ir::Argument::Role;

/// How to read `size` from `extent`, if that is `scale * size` plus terms in the `known` sizes.
std::optional<Contract::Size> solve(const ir::Expr& size, const ir::Expr& extent,
                                    const FormulaInputs& known) {
  int64_t scale = 1;
  if (extent != size) {
    const auto term = std::ranges::find(extent->args, size);
    if (extent->op != ir::Op::Affine || term == extent->args.end()) return std::nullopt;
    scale = extent->coefficients[term - extent->args.begin()];
  }
  const ir::Expr rest = extent - size * scale;
  if (!std::ranges::all_of(ir::free_variables(rest),
                           [&](const ir::Expr& var) { return known.contains(var); }))
    return std::nullopt;
  return Contract::Size{.name = size->var->name,
                        .scale = scale,
                        .rest = formula_of(rest, known),
                        .lowest = std::max<int64_t>(size->range.low, 0),
                        .highest = std::min(size->range.high, ir::limits::extent)};
}

/// Inputs come first, so that the outputs' shapes can follow from them.
Contract::Size find_size(const ir::Signature& signature, const ir::Expr& size, const FormulaInputs& known) {
  for (const Role role : {Role::input, Role::output}) {
    for (size_t n = 0; n < signature.arguments.size(); ++n) {
      const ir::Argument& argument = signature.arguments[n];
      for (size_t d = 0; argument.role == role && d < argument.shape.size(); ++d) {
        std::optional<Contract::Size> found = solve(size, argument.shape[d], known);
        if (!found) continue;
        found->argument = static_cast<int>(n);
        found->dimension = static_cast<int>(d);
        return *found;
      }
    }
  }
  throw BuildError(
      fmt::format("the size '{}' cannot be read from the shape of any argument", size->var->name));
}

ArgumentInfo::Role public_role(Role role) {
  if (role == Role::scalar) return ArgumentInfo::Role::scalar;
  return role == Role::input ? ArgumentInfo::Role::input : ArgumentInfo::Role::output;
}

/// Stand-ins for the sizes whose names, in a printed shape, would pass for a number or for another size.
ir::Substitution clearer_sizes(const ir::Exprs& sizes) {
  std::set<std::string> taken, seen;
  for (const ir::Expr& size : sizes) taken.insert(size->var->name);
  ir::Substitution clearer;
  for (const ir::Expr& size : sizes) {
    const std::string& given = size->var->name;
    if (seen.insert(given).second && given.find_first_not_of("0123456789") != std::string::npos) continue;
    std::string name = given;
    for (int n = 1; !taken.insert(name).second; ++n) name = fmt::format("{}_{}", given, n);
    clearer[size] = ir::index_variable(name, size->range);
  }
  return clearer;
}

}  // namespace

Contract contract_of(const ir::Signature& signature) {
  Contract contract{.name = signature.name};
  const ir::Substitution clearer = clearer_sizes(signature.sizes);
  FormulaInputs sizes;
  for (const ir::Expr& size : signature.sizes) {
    contract.sizes.push_back(find_size(signature, size, sizes));
    if (clearer.contains(size)) contract.sizes.back().name = clearer.at(size)->var->name;
    sizes[size] = contract.sizes.size() - 1;
  }
  for (const ir::Argument& argument : signature.arguments) {
    const ir::Exprs shown = ir::substitute(argument.shape, clearer);
    contract.arguments.push_back({.name = argument.name,
                                  .role = public_role(argument.role),
                                  .dtype = argument.dtype,
                                  .rank = static_cast<int>(argument.shape.size()),
                                  .shape = ir::to_string(shown),
                                  .in_place_of = argument.in_place_of});
    std::vector<Formula>& shape = contract.shapes.emplace_back();
    for (const ir::Expr& extent : argument.shape) shape.push_back(formula_of(extent, sizes));
    for (const ir::Expr& extent : shown) contract.arguments.back().extents.push_back(ir::to_string(extent));
  }
  for (const auto& [condition, message] : signature.requirements) {
    contract.requirements.push_back({formula_of(condition, sizes), message});
  }
  return contract;
}

}  // namespace lanewise::targets
