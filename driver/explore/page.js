// The page of `nnc explore`. Every view links to the others through one set of chosen layers.
// The model's text reaches the page only as text nodes, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const state = { chosen: new Set(), kernel: null, title: "", tab: "kernels", pass: 0 };
const painters = []; // each marks one element of the source or the layers as chosen, or not

function element(tag, className, ...children) {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...children);
    return made;
}

function button(label, action) {
    const made = element("button", "", label);
    made.onclick = (event) => {
        event.stopPropagation();
        action();
    };
    return made;
}

function quantity(amount, unit = "") {
    let power = 0;
    for (; amount >= 999.5 && power < 5; power++) amount /= 1000;
    return `${Number(amount.toPrecision(3))} ${["", "k", "M", "G", "T", "P"][power]}${unit}`.trim();
}

const sum = (items, key) => items.reduce((total, item) => total + (item[key] ?? 0), 0);
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// ---- Choosing ----

const layersByName = new Map();
for (const layer of data.layers) {
    layer.kernels = new Set();
    layersByName.set(layer.name, [...(layersByName.get(layer.name) ?? []), layer]);
}

// "y.softmax.total" and "y.softmax.backward" both belong to the layer "y.softmax".
function layersOf(name) {
    while (name && !layersByName.has(name)) name = name.slice(0, Math.max(0, name.lastIndexOf(".")));
    return layersByName.get(name) ?? [];
}

for (const [index, kernel] of data.kernels.entries()) {
    kernel.number = index + 1;
    kernel.owners = kernel.layers.flatMap(layersOf);
    for (const layer of kernel.owners) layer.kernels.add(kernel.number);
}

const anyChosen = (layers) => layers.some((layer) => state.chosen.has(layer));

function choose(layers, title, kernel = null) {
    Object.assign(state, { chosen: new Set(layers), title, kernel });
    for (const paint of painters) paint();
    byId("clear").hidden = !title;
    byId("clear").textContent = `${title} ✕`;
    showResult();
}

// A click or Enter chooses the layers, and brings the other views to them.
function link(target, layers, title, kernel) {
    if (!layers.length && !kernel) return target;
    target.classList.add("link");
    target.tabIndex = 0;
    target.onclick = () => {
        if (!getSelection().isCollapsed) return;
        const others = ["source", "layers"].map(byId).filter((pane) => !pane.contains(target));
        choose(layers, title, kernel);
        for (const pane of others)
            [...pane.querySelectorAll(".chosen")].find((each) => each.offsetParent)?.scrollIntoView({ block: "nearest" });
    };
    target.onkeydown = (event) => event.key === "Enter" && event.target === target && target.click();
    return target;
}

function follow(target, layers) {
    if (layers.length) painters.push(() => target.classList.toggle("chosen", anyChosen(layers)));
    return target;
}

// ---- The source ----

const folds = []; // each folds or unfolds one def

function showFile(file, index) {
    const lines = file.text.replace(/[\r\n]+$/, "").split(/\r\n|\r|\n/);
    const owners = lines.map(() => new Set());
    for (const layer of data.layers)
        for (const [where, line] of layer.places) if (where === index) owners[line - 1].add(layer);
    for (const [first, last] of file.defs)
        for (const inner of owners.slice(first, last)) inner.forEach((layer) => owners[first - 1].add(layer));

    const rows = lines.map((text, i) => {
        const row = element("div", "line", element("span", "number", `${i + 1}`), button("", () => {}), text);
        const layers = [...owners[i]];
        return follow(link(row, layers, `${file.path.split("/").pop()}:${i + 1}`), layers);
    });
    for (const [first, last] of file.defs.filter(([first, last]) => last > first)) {
        const head = rows[first - 1];
        const handle = button("▾", () => fold(!head.classList.contains("folded")));
        const fold = (folded) => {
            head.classList.toggle("folded", folded);
            handle.textContent = folded ? "▸" : "▾";
            for (const row of rows.slice(first, last)) row.hidden = folded;
        };
        head.querySelector("button").replaceWith(handle);
        folds.push(fold);
    }
    byId("source").append(element("h3", "", file.path));
    for (const row of rows) byId("source").append(row);
}

// ---- The layers, as a tree of their names ----

const partsOf = (layer) => layer.name.split(/(?=[./])/);

function kernelRange(layers) {
    const numbers = [...new Set(layers.flatMap((layer) => [...layer.kernels]))].sort((a, b) => a - b);
    return numbers.length > 2 ? `${numbers[0]}…${numbers.at(-1)}` : numbers.join(", ");
}

function layerRow(layers, name, handle, detail, depth) {
    const last = layers.at(-1);
    const amounts = ["parameters", "flops"].map((key) => sum(layers, key));
    const row = element("div", layers.length > 1 ? "row group" : "row",
        element("span", "", handle, name, element("span", "faint", ` ${detail}`)),
        element("span", "", `${last.kind} ${last.shape}`),
        ...amounts.map((amount) => element("span", "", amount ? quantity(amount) : "")),
        element("span", "", kernelRange(layers)));
    row.style.setProperty("--depth", depth);
    row.title = `${name} ${detail}\n${last.formula}`;
    return follow(link(row, layers, name), layers);
}

// The layers agree in their first `shared` parts.
function showLayers(parent, layers, shared, depth) {
    for (let first = 0, end; first < layers.length; first = end) {
        const parts = partsOf(layers[first]);
        const agrees = (layer, at) => at < parts.length && partsOf(layer)[at] === parts[at];
        for (end = first + 1; end < layers.length && agrees(layers[end], shared); ) end++;
        const run = layers.slice(first, end);
        if (run.length === 1) {
            const title = run[0].name.endsWith(`.${run[0].function}`) ? "" : run[0].function;
            const detail = [title, run[0].window].filter(Boolean).join(", ");
            parent.append(layerRow(run, run[0].name, button("", () => {}), detail, depth));
            continue;
        }
        let length = shared + 1;
        while (run.every((layer) => agrees(layer, length))) length++;
        const inside = element("div", "");
        const handle = button("", () => setOpen(inside.hidden));
        const setOpen = (open) => {
            inside.hidden = !open;
            handle.textContent = open ? "▾" : "▸";
        };
        setOpen(data.layers.length <= 40 || 2 * run.length > data.layers.length);
        parent.append(layerRow(run, parts.slice(0, length).join(""), handle, "", depth), inside);
        showLayers(inside, run, length, depth + 1);
    }
}

// ---- Kernels and their code ----

const note = (text) => element("p", "note", text);
const timeOf = (kernel) => kernel.measured_us ?? kernel.modelled_us * kernel.repeats;

function chosenKernels() {
    if (state.kernel) return [state.kernel];
    return data.kernels.filter((kernel) => !state.title || anyChosen(kernel.owners));
}

function kernelCard(kernel) {
    const time = timeOf(kernel);
    const total = data.kernels.reduce((all, each) => all + timeOf(each), 0);
    const share = total ? time / total : kernel.flops / (sum(data.kernels, "flops") || 1);
    const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
    const source = "measured_us" in kernel ? `measured, at ${percent(kernel.of_peak)} of the peak` : "modelled, not measured";
    const facts = {
        layers: kernel.layers.join(", "),
        schedule: kernel.schedule,
        work: `${quantity(kernel.flops, "FLOP")}, ${quantity(kernel.bytes, "B")}` + (total ? "" : `; ${percent(share)} of the FLOPs`),
        grid: kernel.threads && `${kernel.grid} × ${kernel.threads} threads`,
        launches: kernel.repeats > 1 && `${kernel.repeats}`,
        time: time && `${time.toFixed(1)} µs ${source}; ${percent(share)} of the call`,
        ends: kernel.ends,
    };
    const bar = element("div", "share");
    bar.style.setProperty("--share", percent(share));
    const title = `kernel ${kernel.number}`;
    const card = element("div", "kernel",
        element("h3", "", element("span", "", `${kernel.number}. ${kernel.name}`), button("Code", () => {
            state.tab = "code";
            choose(kernel.owners, title, kernel);
        })),
        bar,
        element("dl", "", ...Object.entries(facts).filter(([, value]) => value)
            .flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)])));
    return link(card, kernel.owners, title, kernel);
}

function kernelView() {
    const cards = chosenKernels().map(kernelCard);
    return cards.length ? cards : [note("No kernel of this call has work for these layers.")];
}

// A comment such as "// y, y.relu: product" leads the code of each stage.
function codeLines(text) {
    let chosen = false;
    return text.split("\n").map((line) => {
        const layers = line.match(/^ *\/\/ (.*?): /)?.[1].split(", ").flatMap(layersOf) ?? [];
        if (layers.length) chosen = !state.kernel && anyChosen(layers);
        return element("div", `line${chosen ? " chosen" : ""}${/^ *\/\//.test(line) ? " faint" : ""}`, line);
    });
}

function codeView() {
    if (!state.title && data.kernels.length > 1) return [note("Choose a line, a layer or a kernel to see its code.")];
    const shown = new Set();
    const pieces = chosenKernels().flatMap((kernel) => {
        const fresh = kernel.functions.filter((name) => !shown.has(name) && shown.add(name));
        const heading = element("h3", "", `${kernel.number}. ${kernel.name}`);
        if (!fresh.length) return [heading, note(kernel.functions.length ? "Its code is above." : "A library does its work.")];
        return [heading, ...fresh.flatMap((name) => codeLines(`${data.functions[name]}\n`))];
    });
    if (!pieces.length) return kernelView();
    return [note("Equal layers share their code, which has the names of the first."), ...pieces];
}

// ---- The IR ----

const NAME = /"(?:[^"\\]|\\.)*"|[\w.]+/g;

// The IR quotes names as C does.
function unquoted(name) {
    if (name[0] !== '"') return name;
    const bytes = name.slice(1, -1).replace(/\\([0-7]{3}|.)/g,
        (_, code) => (code.length === 3 ? String.fromCharCode(parseInt(code, 8)) : code));
    return new TextDecoder().decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)));
}

// For each line, the layers that it belongs to, and the lines that open and close blocks around it.
function readSection(section) {
    const lines = data.texts[section.text].map((number) => ({ text: data.lines[number], layers: [] }));
    for (const at of section.added) lines[at].added = true;
    lines[0].text = lines[0].text.replace(/ after \S+ \{$/, " {");
    const open = [];
    for (const line of lines) {
        const code = line.text.trimStart();
        line.block = open.at(-1);
        if (code.startsWith("layers ")) {
            line.layers = line.block.layers = code.slice(7).match(NAME).map(unquoted).flatMap(layersOf);
        } else if (line.block?.layers.length) {
            line.layers = line.block.layers;
        } else if (/^((buffer|local) )?%/.test(code)) {
            line.layers = layersOf(unquoted(code.slice(code.indexOf("%")).match(NAME)[0]));
        }
        if (code.endsWith("{")) open.push(line);
        if (code === "}") open.pop();
    }
    return lines;
}

function irView() {
    const lines = data.passes[state.pass].sections.flatMap(readSection);
    for (const line of lines.filter((each) => !state.title || anyChosen(each.layers)))
        for (let outer = line; outer && !outer.shown; outer = outer.block) outer.shown = true;
    const rows = lines.filter((line) => line.shown || (line.text.trim() === "}" && line.block.shown)).map((line) => {
        const row = element("div", line.added ? "line added" : "line", line.text);
        return state.title ? row : link(row, line.layers, line.layers[0]?.name);
    });
    return rows.length ? rows : [note("After this pass, no operation belongs to these layers.")];
}

const changesOf = (pass) => [pass.sections.flatMap((section) => section.added).length, sum(pass.sections, "removed")];

function stepPass(direction) {
    for (let next = state.pass + direction; data.passes[next]; next += direction)
        if (changesOf(data.passes[next]).some(Boolean)) {
            state.pass = next;
            break;
        }
    showResult();
}

// ---- The whole ----

function showResult() {
    const result = byId("result");
    for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", tab.dataset.tab === state.tab);
    byId("pass-choice").hidden = state.tab !== "ir";
    byId("pass").selectedIndex = state.pass;
    result.classList.toggle("code", state.tab !== "kernels");
    result.replaceChildren();
    for (const piece of { kernels: kernelView, ir: irView, code: codeView }[state.tab]()) result.append(piece);
    result.scrollTo(0, 0);
    result.querySelector(".chosen")?.scrollIntoView({ block: "start" });
}

document.title = `${data.model} · nnc explore`;
byId("model").textContent = data.model;
byId("summary").textContent = [
    `${data.training ? "A training step" : "Inference"} on ${data.device}`,
    data.sizes,
    `${quantity(sum(data.layers, "parameters"))} weights`,
    quantity(sum(data.kernels, "flops"), "FLOP"),
    plural(data.kernels.length, "kernel"),
].filter(Boolean).join(" · ");

data.files.forEach(showFile);
byId("source-pane").hidden = !data.files.length;
byId("fold").hidden = !folds.length;
byId("fold").onclick = () => {
    const folded = byId("fold").textContent === "Fold defs";
    for (const fold of folds) fold(folded);
    byId("fold").textContent = folded ? "Unfold defs" : "Fold defs";
};
showLayers(byId("layers"), data.layers, 0, 0);

for (const pass of data.passes) {
    const [added, removed] = changesOf(pass);
    byId("pass").append(element("option", "", `${pass.name} (${added || removed ? `+${added} −${removed}` : "no change"})`));
}
byId("pass").onchange = () => {
    state.pass = byId("pass").selectedIndex;
    showResult();
};
byId("earlier").onclick = () => stepPass(-1);
byId("later").onclick = () => stepPass(1);
for (const tab of byId("tabs").children)
    tab.onclick = () => {
        state.tab = tab.dataset.tab;
        showResult();
    };
byId("clear").onclick = () => choose([], "");
document.onkeydown = (event) => event.key === "Escape" && choose([], "");
showResult();
