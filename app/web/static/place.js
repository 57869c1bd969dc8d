// Keeps where the reader was: the scroll position of each entry in the history, and the list's last address.

const LIST = "onnxfit.list";
const SAVE_MS = 120;

// A view is empty until its data has come, so the browser's own restoring would always be too early.
history.scrollRestoration = "manual";

/** Returns the function to call whenever the view has been drawn. Its first call scrolls back. */
export function keepPlace(signal) {
  let isRestored = false;
  let timer;

  function save() {
    clearTimeout(timer);
    history.replaceState({ ...history.state, scrollY }, "");
  }

  function saveSoon() {
    const { href } = location;
    clearTimeout(timer);
    timer = setTimeout(() => location.href === href && save(), SAVE_MS);
  }

  return () => {
    if (isRestored || signal.aborted) return;
    isRestored = true;
    if (history.state?.scrollY) scrollTo(0, history.state.scrollY);
    addEventListener("scroll", saveSoon, { signal });
    addEventListener("click", save, { signal, capture: true });
  };
}

export const listAddress = () => sessionStorage.getItem(LIST) ?? "#/jobs";

export const rememberList = (address) => sessionStorage.setItem(LIST, address);
