// Keeps a link's target through signing in.

const form = document.querySelector("form");

// `ac-agent up` adds this fragment to the link that it opens. No printed link has it, so a preview that
// runs scripts does not use one up.
if (location.hash === "#now") {
  if (document.querySelector("[data-may-submit]")) form?.submit();
} else if (form) {
  // A redirect inherits the fragment of the address that it answers.
  form.action += location.hash;
  // No fragment survives the visit to a provider, so it travels with the page's address.
  const provider = document.querySelector("#provider");
  if (provider instanceof HTMLAnchorElement) provider.href += encodeURIComponent(location.hash);
}

// The user may have signed in by a link in another tab.
document.addEventListener("visibilitychange", async () => {
  const next = document.querySelector("[name=next]")?.getAttribute("value");
  if (document.hidden || typeof next !== "string" || !(await fetch("./", { method: "HEAD" })).ok) return;
  history.replaceState(null, "", `./${next}${location.hash}`);
  location.reload();
});
