#include "launcher/page/assets.hpp"

#include <fmt/core.h>

#include "launcher/base/embedded_file.hpp"

HVD_EMBED_FILE(page_style, HVD_PAGE_DIR "/page.css")
HVD_EMBED_FILE(charts_script, HVD_PAGE_DIR "/charts.js")
HVD_EMBED_FILE(dygraphs_style, HVD_DYGRAPHS_DIR "/dygraph.min.css")
HVD_EMBED_FILE(dygraphs_script, HVD_DYGRAPHS_DIR "/dygraph.min.js")
HVD_EMBED_FILE(dygraphs_license, HVD_DYGRAPHS_LICENSE)

namespace hvdrun {
namespace {

/// The last line of a minified file names another file.
std::string_view without_source_map(std::string_view text) { return text.substr(0, text.rfind('\n')); }

}  // namespace

std::string page_styles() {
  return fmt::format("<style>\n{}\n{}</style>\n", without_source_map(dygraphs_style()), page_style());
}

std::string page_scripts() {
  return fmt::format("<script>\n/*\n{}*/\n{}\n</script>\n<script>\n{}</script>\n", dygraphs_license(),
                     without_source_map(dygraphs_script()), charts_script());
}

}  // namespace hvdrun
