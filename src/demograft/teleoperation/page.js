// The page: its socket, what it shows, and its buttons.

const BUSY = 4001, RETRY_MS = 1000, POLL_MS = 16;
const NAMES = {ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", "": "none"};
const element = id => document.getElementById(id);
const made = (tag, properties = {}, ...children) => {
  const each = Object.assign(document.createElement(tag), properties);
  each.append(...children);
  return each;
};
const canvas = element("picture");
let socket, setup, state, choices, controls, rebinding, lastDrive, scrubbedTo;
let drawing = Promise.resolve();

function send(message) {
  if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
}

function connect() {
  socket = new WebSocket(`${location.origin.replace("http", "ws")}/socket${location.search}`);
  socket.onmessage = ({data}) => {
    if (data instanceof Blob) return drawing = drawing.then(() => draw(data));
    const message = JSON.parse(data);
    message.setup ? begin(message.setup) : show(message.state);
  };
  socket.onclose = ({code}) => {
    state = null;
    setOffline(true);
    say(code === BUSY ? "Another tab is driving. This one takes over when that is closed."
      : "There is no connection. Kept episodes are on disk. If the command was started again, open its new address.");
    setTimeout(connect, RETRY_MS);
  };
}

async function draw(jpeg) {
  const picture = await createImageBitmap(jpeg);
  if (canvas.width !== picture.width) canvas.width = canvas.height = picture.width;
  canvas.getContext("2d").drawImage(picture, 0, 0);
  picture.close();
  canvas.dispatchEvent(new Event("drawn"));
  send({type: "seen"});
}

function setOffline(isOffline) {
  document.querySelector("main").inert = isOffline;
  document.querySelector("main").classList.toggle("offline", isOffline);
}

function say(text, succeeds = false) {
  if (element("status").textContent !== text) element("status").textContent = text;
  element("status").classList.toggle("succeeds", succeeds);
}

function begin(given) {
  setup = given;
  document.title = element("title").textContent = `Demonstrate ${setup.env}`;
  element("command").textContent = setup.command;
  element("camera").replaceChildren(...setup.cameras.map(name => new Option(name)));
  element("speed").replaceChildren(...setup.speeds.map(each => new Option(`${100 * each}%`, each)));
  element("policy").hidden = !setup.has_policy;
  element("following").hidden = !Object.keys(setup.bearings).length;
  adopt(setup.choices);
  if (setup.cameras.includes(choices.camera)) send({type: "look", camera: choices.camera});
  setOffline(false);
}

function adopt(stored) {
  const fits = stored?.controls?.length === setup.controls.length;
  const own = setup.controls.map(({kind, keys, pad}) => structuredClone({kind, keys, pad}));
  choices = {speed: setup.speed, waits: true, strength: 0.8, follows: setup.follows, controls: own, ...fits && stored};
  controls = new Controls(setup, choices);
  apply();
}

function apply() {
  for (const name of ["speed", "strength"]) element(name).value = choices[name];
  for (const name of ["waits", "follows"]) element(name).checked = choices[name];
  element("mouse").textContent = controls.isPointed ? "Hold the mouse button in the picture to point at the target."
    : "Dragging in the picture drives the first two actions.";
  element("controls").replaceChildren(...controls.columns.map(rowOf));
  send({type: "clock", speed: choices.speed, waits: choices.waits});
  if (state) show(state);
}

function choose(change) {
  change();
  rebinding = null;
  apply();
  send({type: "remember", choices});
}

function rowOf(column, place) {
  const own = choices.controls[place], isChoice = setup.controls[place].kind === "choice";
  const kinds = (isChoice ? ["choice"] : ["velocity", "position", "toggle"]).map(each => new Option(each));
  const kind = made("select", {ariaLabel: `The kind of ${column.name}`}, ...kinds);
  kind.value = column.kind;
  kind.onchange = () => choose(() => own.kind = kind.value);
  const buttons = device => Array.from({length: bindingCount(column)}, (_, side) => {
    const name = own[device][side] ?? "", button = made("button", {}, NAMES[name] ?? name.replace(/^(Key|Digit)/, ""));
    button.title = column.kind === "toggle" ? "flips it" : isChoice ? `chooses ${side}` : ["lowers it", "raises it"][side];
    button.onclick = () => {
      apply();
      rebinding = {device, place, side};
      element("controls").rows[place].cells[device === "keys" ? 2 : 3].children[side].textContent = "press…";
    };
    return button;
  });
  const meter = made("meter", {min: column.low, max: column.high});
  const cells = [[kind], buttons("keys"), buttons("pad")].map(each => made("td", {}, ...each));
  return made("tr", {}, made("th", {scope: "row"}, column.name, meter), ...cells);
}

// Whatever had that input takes the one that it replaces.
function rebind(name) {
  const {device, place, side} = rebinding, own = choices.controls[place][device], former = own[side] ?? "";
  choose(() => {
    for (const each of choices.controls) each[device].forEach((bound, at) => bound === name && (each[device][at] = former));
    own[side] = name;
  });
}

function advice({mode, moment, steps, has_ended, succeeds, ends_in_success, policy_drives, seed}) {
  const ending = ends_in_success ? "It ends in success." : has_ended && steps === setup.limit ? "The time is up." : "";
  if (mode === "replaying") return `Replaying. ${ending} Keep it, discard it, or rewind.`;
  if (moment < steps) return `Rewound to step ${moment} of ${steps}. Driving goes on from here, and drops the rest.`;
  if (has_ended) return `The episode is over. ${ending} Keep it, discard it, or rewind.`;
  if (succeeds) return mode === "driving" ? "Success! Let it last a moment." : "Success! Keep it, discard it, or go on.";
  if (mode === "driving") return policy_drives ? "The policy drives. Use any control to take over." : "You drive.";
  if (!setup.has_policy || steps) return steps ? "Paused. Use any control to go on." : "Use any control to begin.";
  return `${setup.failed.includes(seed) ? "The policy did badly in this scene. " : ""}Press P to let it drive.`;
}

function show(given) {
  const hasStopped = state && state.mode !== given.mode && given.mode !== "driving";
  state = given;
  if (hasStopped) {
    controls.release();
    drive();
  }
  const {mode, moment, steps, kept} = state;
  say(`${state.notice} ${advice(state)}`.trim(), state.succeeds || (mode === "replaying" && state.ends_in_success));
  canvas.classList.toggle("succeeds", state.succeeds);
  if (scrubbedTo === moment || mode !== "paused") scrubbedTo = undefined;
  Object.assign(element("rewind"), {max: steps, value: scrubbedTo ?? moment});
  const driver = setup.has_policy && moment ? ` · by ${state.policy_drives ? "the policy" : "you"}` : "";
  element("facts").textContent =
    `Step ${moment} of at most ${setup.limit}${driver} · return ${state.return.toFixed(2)} · seed ${state.seed}`;
  element("kept").textContent = kept ? `The table holds ${kept} episode${kept > 1 ? "s" : ""}. In the folder of the command, run:`
    : "Once you have kept an episode, run this in the folder of the command:";
  element("camera").value = state.camera;
  for (const name of ["keep", "replay", "discard"]) element(name).disabled = !steps;
  for (const name of ["go", "policy"]) element(name).disabled = mode === "replaying" || (state.has_ended && moment === steps);
  element("go").hidden = mode !== "paused";
  element("pause").hidden = mode === "paused";
  document.querySelectorAll("meter").forEach((meter, place) => meter.value = state.action[place]);
}

function drive(tapped = 0) {
  const message = controls.drive(state), text = JSON.stringify(message);
  if (tapped || text !== lastDrive) send({...message, tapped});
  lastDrive = text;
}

function command(type) {
  controls.release();
  scrubbedTo = undefined;
  send({type});
  send(controls.drive(state));
}

function scrub(moment) {
  controls.release();
  send({type: "scrub", moment: scrubbedTo = clip(moment, 0, state.steps)});
}

addEventListener("keydown", event => {
  const code = event.key === "Enter" ? "Enter" : event.code;
  const isOnButton = event.target instanceof HTMLButtonElement && ["Enter", "Space"].includes(code);
  if (!state || event.ctrlKey || event.metaKey || event.altKey || (isOnButton && !rebinding)) return;
  if (rebinding) rebinding.device === "keys" && !RESERVED.includes(code) && !event.shiftKey ? rebind(code) : choose(() => {});
  else if (code === "Backspace") scrub((scrubbedTo ?? state.moment) - 1);
  else if (code === "Enter" || code === "Escape" || (code === "KeyP" && !element("policy").disabled && setup.has_policy)) {
    if (!event.repeat) command({Enter: "keep", Escape: "pause", KeyP: "policy"}[code]);
  } else if (controls.binds(code) || code.startsWith("Shift")) {
    if (!event.repeat) {
      controls.keys.add(code);
      drive(controls.binds(code) ? controls.press(code, state) : 0);
    }
  } else return;
  event.preventDefault();
});
addEventListener("keyup", ({code}) => state && controls.keys.delete(code) && drive());
addEventListener("blur", () => state?.mode === "driving" && command("pause"));

const placeOf = ({offsetX, offsetY}) => [offsetX / canvas.clientWidth, offsetY / canvas.clientHeight];
canvas.onpointerdown = event => {
  if (event.button) return;
  canvas.setPointerCapture(event.pointerId);
  controls.pointer = {from: placeOf(event), at: placeOf(event)};
  drive(1);
};
canvas.onpointermove = event => {
  if (!state || !controls.pointer) return;
  controls.pointer.at = placeOf(event);
  drive();
};
canvas.onlostpointercapture = () => {
  controls.pointer = null;
  if (state) drive();
};

setInterval(() => {
  if (!state) return;
  const wasPressed = controls.pad.size, pressed = controls.poll();
  if (rebinding?.device === "pad" && pressed.length) return rebind(pressed[0]);
  const steps = pressed.filter(name => controls.binds(name)).map(name => controls.press(name, state));
  if (wasPressed || pressed.length) drive(Math.max(0, ...steps));
}, POLL_MS);

for (const button of element("commands").children) button.onclick = () => command(button.id);
element("rewind").oninput = ({target}) => scrub(Number(target.value));
element("camera").onchange = ({target}) => {
  send({type: "look", camera: target.value});
  choose(() => choices.camera = target.value);
};
for (const name of ["speed", "strength"]) element(name).onchange = ({target}) => choose(() => choices[name] = Number(target.value));
for (const name of ["waits", "follows"]) element(name).onchange = ({target}) => choose(() => choices[name] = target.checked);
element("defaults").onclick = () => choose(() => adopt(null));
// What was clicked must not keep the keys for itself.
addEventListener("click", ({detail, target}) => detail && !target.closest("select") && document.activeElement.blur());
addEventListener("change", ({target}) => target instanceof HTMLSelectElement && target.blur());
connect();
