//! Nexmark's tables and four of its queries. Both sides run the same text.

use nexmark::event::EventType;

pub struct Table {
    pub name: &'static str,
    pub kind: EventType,
    /// How many of every 50 events are its own.
    pub share: usize,
    /// Times are among these, as milliseconds.
    pub integers: &'static [&'static str],
    pub texts: &'static [&'static str],
}

const PERSON: Table = Table {
    name: "person",
    kind: EventType::Person,
    share: 1,
    integers: &["id", "date_time"],
    texts: &["name", "email_address", "credit_card", "city", "state", "extra"],
};

const AUCTION: Table = Table {
    name: "auction",
    kind: EventType::Auction,
    share: 3,
    integers: &["id", "initial_bid", "reserve", "date_time", "expires", "seller", "category"],
    texts: &["item_name", "description", "extra"],
};

const BID: Table = Table {
    name: "bid",
    kind: EventType::Bid,
    share: 46,
    integers: &["id", "auction", "bidder", "price", "date_time"],
    texts: &["channel", "url", "extra"],
};

pub struct Query {
    pub number: usize,
    pub tables: [Table; 2],
    /// The column by which a new row of Flink's replaces an old one, if Flink does not retract that.
    pub upsert_key: Option<&'static str>,
    /// It names each column that it reads after its table's initial, as in `b.price`.
    pub sql: &'static str,
}

pub const QUERIES: [Query; 4] = [
    // Who sells in one category, in three states?
    Query {
        number: 3,
        tables: [PERSON, AUCTION],
        upsert_key: None,
        sql: "SELECT p.name, p.city, p.state, a.id
              FROM auction a JOIN person p ON p.id = a.seller
              WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca')",
    },
    // The mean winning price in each category. Flink's mean of integers is an integer.
    Query {
        number: 4,
        tables: [AUCTION, BID],
        upsert_key: None,
        sql: "SELECT category, floor(avg(winning_price)) AS mean_price
              FROM (SELECT a.category, max(b.price) AS winning_price
                    FROM auction a JOIN bid b ON b.auction = a.id
                    WHERE b.date_time BETWEEN a.date_time AND a.expires
                    GROUP BY a.id, a.category) AS sales
              GROUP BY category",
    },
    // Each auction with its winning bid. The bid's id breaks ties, so that there is one right answer.
    Query {
        number: 9,
        tables: [AUCTION, BID],
        upsert_key: Some("id"),
        sql: "SELECT id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra,
                     auction, bidder, price, bid_time, bid_extra
              FROM (SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires,
                           a.seller, a.category, a.extra,
                           b.auction, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
                           row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time, b.id) AS place
                    FROM auction a JOIN bid b ON b.auction = a.id
                    WHERE b.date_time BETWEEN a.date_time AND a.expires) AS ranked
              WHERE place <= 1",
    },
    // Each bid in one category, with its auction.
    Query {
        number: 20,
        tables: [AUCTION, BID],
        upsert_key: None,
        sql: "SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time AS bid_time, b.extra AS bid_extra,
                     a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller,
                     a.category, a.extra
              FROM bid b JOIN auction a ON a.id = b.auction
              WHERE a.category = 10",
    },
];
