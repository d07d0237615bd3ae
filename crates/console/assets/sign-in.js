// Presses a sign-in link's button for `ac-agent up`, which adds this fragment to the link that it opens.
// No printed link has it, so a preview that runs scripts does not use one up.

if (location.hash === "#now") document.querySelector("form")?.submit();
