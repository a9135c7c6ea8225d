// The form's target repeats the URL's fragment, so that a link opens its view after sign-in.

const form = document.querySelector("form");
form.addEventListener("submit", () => (form.action = `/sign-in${location.hash}`));
document.querySelector("#wrong-token").hidden = location.search !== "?wrong-token";
