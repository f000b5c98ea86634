/** Runs `action` at once, then at most every `ms`. The last call always has its effect. @param {() => void} action @param {number} ms */
export function throttle(action, ms) {
  let [timer, isDue] = [0, false];
  function run() {
    timer = isDue ? setTimeout(run, ms) : 0;
    if (!isDue) return;
    isDue = false;
    action();
  }
  function ask() {
    isDue = true;
    if (!timer) run();
  }
  ask.cancel = () => clearTimeout(timer);
  return ask;
}
