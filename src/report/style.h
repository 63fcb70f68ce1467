#pragma once

#include <string_view>

namespace riata {

// The report's style sheet. It passes through Markup as text, so it must hold none of &<>"'.
inline constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --faint: #8883; --quiet: #777; --line: #2f7ed8; --dot: #e8710a }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 .4em; font-size: 1.2em }
p { margin: .4em 0 }
.note, dt { color: var(--quiet) }
dl { display: flex; flex-wrap: wrap; gap: .8em 2.4em }
dd { margin: 0; font-size: 1.35em }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr));
          gap: 1em 2em }
figure { margin: 0; max-width: 540px }
figcaption { font-weight: 600 }
svg text { font-size: 12px; fill: var(--quiet) }
.grid { stroke: var(--faint) }
.restart { stroke: var(--quiet); stroke-dasharray: 4 4 }
.line { fill: none; stroke: var(--line); stroke-width: 2; stroke-linecap: round;
        stroke-linejoin: round }
.range { fill: var(--line); opacity: .2 }
.run .range { display: none }
circle { fill: var(--dot) }
table { border-collapse: collapse }
th, td { padding: .3em 1.4em .3em 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid var(--faint) }
.samples { width: 100%; table-layout: fixed }
.samples td, pre { white-space: pre-wrap; overflow-wrap: anywhere }
.ranks { width: 100% }
.ranks td { border: 0; padding-block: 1px; white-space: nowrap; vertical-align: middle }
.ranks td:nth-child(2) { width: 100% }
.bar { display: flex; height: 1.1em }
.key { display: inline-block; width: .8em; height: .8em; margin-right: .3em }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.2em }
.forward { background: #56b4e9 } .backward { background: #0072b2 } .update { background: #009e73 }
.data { background: #f0e442 } .waiting { background: #d55e00 } .evaluation { background: #cc79a7 }
.saving { background: #e69f00 } .other { background: #999 }
)";
static_assert(kStyle.find_first_of("&<>\"'") == std::string_view::npos);

}  // namespace riata
