/* The report's style sheet. */
#ifndef TH_CLI_REPORT_STYLE_H
#define TH_CLI_REPORT_STYLE_H

static const char report_style[] =
    ":root{color-scheme:light "
    "dark;--ink:#1c2330;--soft:#667085;--line:#e4e7ec;--card:#fff;--page:#f6f7f9}"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6e9ef;--soft:#98a2b3;--line:#2c3340;--card:#"
    "181d26;--page:#0f131a}}"
    "body{margin:0 auto;padding:24px;max-width:1400px;background:var(--page);color:var(--ink);"
    "font:15px/1.45 system-ui,sans-serif;overflow-wrap:anywhere}"
    "h1{font-size:24px;margin:0 0 16px}h2{font-size:17px;margin:30px 0 10px}"
    "small,.note,th,dt{color:var(--soft);font-weight:400}.note{font-size:13px;margin:8px 0}"
    ".card,figure{background:var(--card);border:1px solid "
    "var(--line);border-radius:10px;margin:0;padding:12px 14px}"
    ".card{overflow-x:auto}.card+.card,.card+.charts{margin-top:12px}"
    ".charts{display:grid;gap:12px;grid-template-columns:repeat(auto-fill,minmax(min(360px,100%),"
    "1fr))}"
    "table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}"
    "th,td{text-align:left;padding:6px 18px 6px 0;vertical-align:top;overflow-wrap:normal}"
    "tr+tr>*{border-top:1px solid var(--line)}.differs td{font-weight:600}"
    ".last{float:right;margin-left:10px;font-weight:600}"
    "svg{display:block;width:100%;margin-top:6px;overflow:visible}"
    "text{font-size:11px;fill:var(--soft)}.y{text-anchor:end}.x{text-anchor:middle}"
    ".grid{stroke:var(--line)}.base{stroke:var(--soft)}"
    "polyline,polygon{vector-effect:non-scaling-stroke;stroke:currentColor;stroke-linejoin:round}"
    "polyline{fill:none;stroke-width:1.6}polygon{fill:currentColor;opacity:.25;stroke-width:1}"
    "circle,.best{fill:currentColor}rect{fill:currentColor;opacity:.7}.bad{fill:#e5484d}"
    ".restart{stroke:currentColor;stroke-dasharray:3 4;opacity:.55}"
    ".bar{display:flex;height:22px;border-radius:6px;overflow:hidden;margin:8px 0}"
    ".key{margin-right:16px;white-space:nowrap;font-size:13px;display:inline-block}"
    ".key i{display:inline-block;width:10px;height:10px;border-radius:3px;margin-right:5px}"
    ".verdict{margin:8px 0 0;font-weight:600}"
    ".part0{background:#30a46c}.part1{background:#f59e0b}.part2{background:#3e83f8}"
    ".part3{background:#8e6bd8}.part4{background:#98a2b3}.part5{background:#e5484d}"
    ".failed,.dead{color:#e5484d}.finished{color:#30a46c}.stopped{color:#c27803}"
    "dl{display:grid;grid-template-columns:7em 1fr;gap:2px 10px;margin:8px 0 0}dd{margin:0}"
    "dl+dl{border-top:1px solid var(--line);padding-top:8px}"
    "dd{font:13px/1.6 ui-monospace,monospace;white-space:pre-wrap}summary{cursor:pointer}"
    ".run0{color:#2f6fed}.run1{color:#e8710a}.run2{color:#12a594}.run3{color:#c2298a}"
    ".run4{color:#8e6bd8}.run5{color:#7a9a01}.run6{color:#a07553}.run7{color:#0891b2}"
    ".run8{color:#d4a106}.run9{color:#7c8698}";

#endif
