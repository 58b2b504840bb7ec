mod browser;
mod stock;
mod webdriver;
