// Every page works without this file. It keeps pages current, and adds a few conveniences.
"use strict";

document.documentElement.classList.add("has-script");
const main = document.querySelector("main");
const offline = document.getElementById("offline");

// Changes only what differs, so that focus, selection, scrolling and open details stay.
function patch(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName) return shown.replaceWith(fresh);
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((node, place) => (before[place] ? patch(before[place], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function refresh() {
  const { load, poll } = main.dataset;
  let trouble = "";
  try {
    if (load || !document.hidden) {
      const response = await fetch(load || poll);
      if (poll && response.status > 500) {
        trouble = "The database does not answer. Trying again.";
      } else {
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        document.title = page.title;
        patch(main, page.querySelector("main"));
      }
    }
  } catch {
    trouble = "The server does not answer. Is oml-pg ui still running? Jobs are safe in the database.";
  }
  if (offline.textContent !== trouble) offline.textContent = trouble;
  if (main.dataset.poll || main.dataset.load) setTimeout(refresh, 1000 * (main.dataset.seconds || 3));
}

if (main.dataset.load) refresh();
else if (main.dataset.poll) setTimeout(refresh, 1000 * main.dataset.seconds);

document.addEventListener("click", async ({ target }) => {
  const { tick, copy } = target.dataset ?? {};
  if (tick) {
    for (const box of target.closest("fieldset").querySelectorAll("input")) box.checked = tick === "all";
  } else if (copy) {
    await navigator.clipboard.writeText(document.getElementById(copy).textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 2000);
  }
});

// The server would refuse it too, but a browser may not show an answer that comes so early.
document.addEventListener("change", ({ target }) => {
  const { megabytes } = target.dataset;
  if (!megabytes) return;
  const isLarge = target.files[0]?.size > megabytes * 2 ** 20;
  target.setCustomValidity(isLarge ? `This file is over the limit of ${megabytes} MB.` : "");
  target.reportValidity();
});

// The form below is for what is chosen here, so the two must not differ.
document.addEventListener("change", ({ target }) => target.closest(".eager")?.requestSubmit());

// The column that is forecast, and its time, can have no second role.
function offerOtherColumns() {
  for (const fieldset of document.querySelectorAll("[data-other-than]")) {
    const taken = fieldset.dataset.otherThan.split(" ").map((id) => document.getElementById(id).value);
    for (const box of fieldset.querySelectorAll("input")) box.disabled = taken.includes(box.value);
  }
}
document.addEventListener("change", offerOtherColumns);
window.addEventListener("pageshow", offerOtherColumns);

// A double click must not queue a job twice.
document.addEventListener("submit", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
  // Back then leads to the filled form, and not to the empty one.
  if (event.target.matches(".remembered")) history.replaceState(null, "", event.target.action);
});
window.addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

// The report is as tall as its content, so that the page has one scroll bar.
for (const frame of document.querySelectorAll("iframe")) {
  const fit = () => {
    const { documentElement: root, URL } = frame.contentDocument ?? {};
    if (!root || URL === "about:blank") return;
    frame.style.height = `${Math.ceil(root.getBoundingClientRect().height)}px`;
    frame.parentElement.classList.add("loaded");
  };
  frame.addEventListener("load", fit);
  window.addEventListener("resize", fit);
  fit();
}
