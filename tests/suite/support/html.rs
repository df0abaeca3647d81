//! Dashboard pages as parsed HTML.

use scraper::{Html, Selector};

use super::http::HttpClient;

pub struct HtmlPage(pub Html);

impl HtmlPage {
    #[track_caller]
    pub fn fetch(client: &HttpClient, path: &str) -> Self {
        Self(Html::parse_document(&client.get(path).expect_success().text))
    }

    /// Returns the text of each element that matches `selector`, with whitespace collapsed.
    pub fn select_texts(&self, selector: &str) -> Vec<String> {
        let selector = Selector::parse(selector).unwrap();
        let texts = self.0.select(&selector).map(|element| element.text().collect::<Vec<_>>().join(" "));
        texts.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    pub fn select_attributes(&self, selector: &str, attribute: &str) -> Vec<String> {
        let selector = Selector::parse(selector).unwrap();
        self.0.select(&selector).filter_map(|element| Some(element.attr(attribute)?.to_owned())).collect()
    }

    /// Returns the `href` of the first element that matches `selector`, without its fragment.
    pub fn select_link(&self, selector: &str) -> Option<String> {
        self.select_attributes(selector, "href").first().map(|url| url.split('#').next().unwrap().to_owned())
    }
}
