// Not a module, so that it runs before the first paint: a white flash would spoil night vision.
{
  const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
  const getSystemTheme = () => (darkSchemeQuery.matches ? "dark" : "light");
  const applyTheme = () => {
    document.documentElement.dataset.theme = localStorage.getItem("theme") ?? getSystemTheme();
    dispatchEvent(new Event("themechange"));
  };
  applyTheme();
  darkSchemeQuery.addEventListener("change", applyTheme);
  addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const nextTheme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    if (nextTheme === getSystemTheme()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", nextTheme);
    applyTheme();
  });
}
