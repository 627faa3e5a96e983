// What the keys, the mouse and a gamepad ask for, as the `drive` message of messages.py.

const WAIT = "Period", RESERVED = [WAIT, "Enter", "Escape", "Backspace", "KeyP", "Tab"];
const FINE = 1 / 3, POSITION_STEP = 0.03, TOGGLE_STEPS = 10, DEAD_ZONE = 0.2;
const DRAG = 0.2;  // the share of the picture over which a drag reaches full strength

const bindingCount = ({kind, high}) => ({toggle: 1, choice: high + 1})[kind] ?? 2;
const clip = (value, low, high) => Math.min(high, Math.max(low, value));

class Controls {
  keys = new Set();
  pad = new Map();  // the level of each input that is pressed
  pointer = null;  // while a button is down: where it began and where it is, as shares of the picture
  toggled = new Map();  // the value that each flipped column is to have

  constructor(setup, choices) {
    this.setup = setup;
    this.choices = choices;
  }

  get columns() {
    return this.setup.controls.map((each, place) => ({...each, ...this.choices.controls[place]}));
  }

  get isPointed() {
    return this.columns.length > 1 && this.columns.slice(0, 2).every(each => each.kind === "position");
  }

  binds(name) {
    return name === WAIT || this.columns.some(each => [...each.keys, ...each.pad].includes(name));
  }

  release() {
    this.keys.clear();
    this.toggled.clear();
    this.pointer = null;
  }

  // Flip any toggle of an input that was just pressed, and return the steps that it is due.
  press(name, state) {
    let steps = 1;
    this.columns.forEach(({kind, keys, pad, low, high}, place) => {
      if (kind !== "toggle" || ![keys[0], pad[0]].includes(name)) return;
      this.toggled.set(place, (this.toggled.get(place) ?? state.action[place]) > (low + high) / 2 ? low : high);
      steps = TOGGLE_STEPS;
    });
    return steps;
  }

  // Read the gamepads, and return the inputs that were just pressed.
  poll() {
    const before = this.pad;
    this.pad = new Map();
    for (const pad of [...navigator.getGamepads?.() ?? []].filter(Boolean)) {
      pad.buttons.forEach((each, place) => each.pressed && this.pad.set(`Button${place}`, each.value || 1));
      // Beyond the two sticks, an axis may be a trigger that rests at one end.
      pad.axes.slice(0, pad.mapping === "standard" ? 4 : 2).forEach((value, place) => {
        const level = (Math.abs(value) - DEAD_ZONE) / (1 - DEAD_ZONE);
        if (level > 0) this.pad.set(`Stick${place}${value > 0 ? "+" : "-"}`, level);
      });
    }
    return [...this.pad.keys()].filter(name => !before.has(name));
  }

  drive(state) {
    const {columns, pointer, keys, pad} = this;
    const strength = this.choices.strength * (keys.has("ShiftLeft") || keys.has("ShiftRight") ? FINE : 1);
    const level = (column, side) => Math.max(keys.has(column.keys[side]) * strength, pad.get(column.pad[side]) ?? 0);
    const levels = columns.map(each => level(each, 1) - level(each, 0));
    if (pointer && !this.isPointed) {
      levels[0] += (pointer.at[0] - pointer.from[0]) / DRAG;
      levels[1] += (pointer.from[1] - pointer.at[1]) / DRAG;
    }
    const bearing = this.choices.follows && this.setup.bearings[state.camera];
    if (bearing) levels.splice(0, 2, ...[0, 1].map(axis => levels[0] * bearing[0][axis] + levels[1] * bearing[1][axis]));
    const action = columns.map((column, place) => {
      const {kind, low, high} = column, rest = clip(0, low, high), share = clip(levels[place], -1, 1);
      if (kind === "toggle") return this.toggled.get(place) ?? null;
      if (kind === "choice") return Math.max(0, column.keys.findIndex((_, side) => level(column, side)));
      if (kind === "velocity") return rest + share * (share > 0 ? high - rest : rest - low);
      return pointer && this.isPointed && place < 2 ? low + clip(pointer.at[place], 0, 1) * (high - low) : null;
    });
    const change = columns.map(({kind, low, high}, place) =>
      kind === "position" ? clip(levels[place], -1, 1) * POSITION_STEP * (high - low) : 0);
    const held = Boolean(pointer) || [...keys, ...pad.keys()].some(name => this.binds(name));
    return {type: "drive", action, change, held};
  }
}
