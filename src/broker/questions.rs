//! What one broker can ask another.

use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Shard;
use super::cleaning::{CompactNow, LowestCommitted, StatusOfLed};
use super::lookup::LookUp;
use super::repair::Lend;
use super::report::HighWatermarks;
use super::transactions::{JoinTransaction, WriteMarkers};

pub trait Ask: Into<Question> {
    type Answer: Serialize + DeserializeOwned;

    /// Runs on any shard of the broker that was asked.
    async fn answer(self, shard: Rc<Shard>) -> Self::Answer;
}

macro_rules! questions {
    ($($name:ident),* $(,)?) => {
        #[derive(Serialize, Deserialize)]
        pub enum Question {
            $($name($name)),*
        }

        $(impl From<$name> for Question {
            fn from(question: $name) -> Self {
                Self::$name(question)
            }
        })*

        impl Question {
            pub(super) async fn answer(self, shard: Rc<Shard>) -> Vec<u8> {
                let encoded = match self {
                    $(Self::$name(question) => postcard::to_stdvec(&question.answer(shard).await)),*
                };
                encoded.expect("an answer can be encoded")
            }
        }
    };
}

// Postcard numbers variants by position: add new ones at the end, and change none.
questions![LookUp, StatusOfLed, CompactNow, LowestCommitted, JoinTransaction, WriteMarkers, HighWatermarks, Lend];
