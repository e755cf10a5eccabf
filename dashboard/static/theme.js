// Runs before the page is painted, so that the wrong theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("wiretape-theme") ?? "";
