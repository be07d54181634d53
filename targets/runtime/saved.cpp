#include "targets/runtime/saved.h"

#include <nlohmann/json.hpp>

#include "targets/runtime/container.h"

// The names of these fields, and the numbers of their enumerators, are part of the file format.
namespace lanewise {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ArgumentInfo, name, role, dtype, rank, shape, in_place_of, extents)

namespace runtime {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Formula::Step, op, a, b, c)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Formula, steps, constant)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contract::Size, name, argument, dimension, scale, rest, lowest, highest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contract::Requirement, condition, message)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contract, name, arguments, shapes, sizes, requirements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelHeader, target, kind, contract)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch::Parameter, scalar, index, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch::TensorMap, buffer, element_bytes, shape, strides, box)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Launch, name, buffers, parameters, block, grid, steps,
                                                tensor_maps, unread, only_copies)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LaunchLoop, steps, first, last, step, swaps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workspace, bytes, first, last)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Variant, packed, condition, max_grid, workspace, launches)

namespace {

/// The first is a JSON manifest, which refers to the others by number.
using Sections = std::vector<std::string>;

json describe(const targets::Compiled& compiled, Sections& sections) {
  const auto add = [&](const std::string& bytes) {
    sections.push_back(bytes);
    return sections.size() - 1;
  };
  json result = {{"image", add(compiled.image)}, {"launches", json::array()}, {"sources", json::object()}};
  for (const auto& [kind, text] : compiled.sources) result["sources"][kind] = add(text);
  for (const targets::CompiledLaunch& launch : compiled.launches) {
    json& entry =
        result["launches"].emplace_back(json{{"dynamic_shared_bytes", launch.dynamic_shared_bytes}});
    if (launch.registers) entry["registers"] = *launch.registers;
    if (launch.spill_bytes) entry["spill_bytes"] = *launch.spill_bytes;
  }
  return result;
}

/// Takes the sections that it uses, so a manifest cannot multiply one.
targets::Compiled take_compiled(const json& description, Sections& sections) {
  const auto take = [&](const json& number) { return std::exchange(sections.at(number.get<size_t>()), {}); };
  targets::Compiled compiled{.image = take(description.at("image"))};
  for (const auto& [kind, number] : description.at("sources").items()) compiled.sources[kind] = take(number);
  for (const json& entry : description.at("launches")) {
    targets::CompiledLaunch& launch = compiled.launches.emplace_back();
    entry.at("dynamic_shared_bytes").get_to(launch.dynamic_shared_bytes);
    if (entry.contains("registers")) launch.registers = entry["registers"].get<int>();
    if (entry.contains("spill_bytes")) launch.spill_bytes = entry["spill_bytes"].get<int64_t>();
  }
  return compiled;
}

json describe(const std::vector<Variant>& variants, Sections& sections) {
  json list = json::array();
  for (const Variant& variant : variants) {
    json& entry = list.emplace_back(variant);
    entry["compiled"] = describe(variant.compiled, sections);
    entry["loops"] = variant.loops;
  }
  return list;
}

std::vector<Variant> take_variants(const json& owner, Sections& sections) {
  std::vector<Variant> variants;
  for (const json& entry : owner.at("variants")) {
    Variant& variant = variants.emplace_back(entry.get<Variant>());
    variant.compiled = take_compiled(entry.at("compiled"), sections);
    variant.loops = entry.value("loops", variant.loops);  // format 1 has none
  }
  return variants;
}

template <class Describe>
std::string encode(const Describe& make_manifest) {
  Sections sections(1);
  const json manifest = make_manifest(sections);
  sections[0] = manifest.dump(-1, ' ', false, json::error_handler_t::replace);  // names need not be UTF-8
  return join_sections(sections);
}

template <class Take>
auto decode(std::string_view bytes, std::string_view source, const Take& take) {
  Sections sections = split_sections(bytes, source);
  try {
    return take(json::parse(sections.at(0)), sections);
  } catch (const json::exception& error) {
    refuse_loading(source, std::string("it is damaged: its manifest is wrong: ") + error.what());
  } catch (const std::out_of_range&) {
    refuse_loading(source, "it is damaged: a section is missing");
  }
}

}  // namespace

std::string encode_kernel(const SavedKernel& kernel) {
  return encode([&](Sections& sections) {
    json manifest = kernel.header;
    manifest["variants"] = describe(kernel.variants, sections);
    for (const auto& [calls, variants] : kernel.classes)
      manifest["classes"].push_back({{"calls", calls}, {"variants", describe(variants, sections)}});
    return manifest;
  });
}

SavedKernel decode_kernel(std::string_view bytes, std::string_view source) {
  return decode(bytes, source, [&](const json& manifest, Sections& sections) {
    SavedKernel kernel{.header = manifest.get<KernelHeader>()};
    kernel.variants = take_variants(manifest, sections);
    for (const json& entry : manifest.value("classes", json::array()))
      kernel.classes[entry.at("calls").get<CallClass>()] = take_variants(entry, sections);
    if (!is_consistent(kernel)) refuse_loading(source, "it is damaged: its parts do not fit together");
    return kernel;
  });
}

void write_cache_entry(const std::filesystem::path& path, const CacheEntry& entry) {
  const std::string bytes = encode([&](Sections& sections) {
    return json{{"packed", entry.packed},
                {"depends_on_sizes", entry.depends_on_sizes},
                {"variants", describe(std::vector{entry.variant}, sections)}};
  });
  write_container(path, bytes, /*durable=*/false);
}

CacheEntry read_cache_entry(const std::filesystem::path& path) {
  return decode(read_container(path), source_name(path), [](const json& manifest, Sections& sections) {
    return CacheEntry{manifest.at("packed"), manifest.at("depends_on_sizes"),
                      take_variants(manifest, sections).at(0)};
  });
}

}  // namespace runtime
}  // namespace lanewise
