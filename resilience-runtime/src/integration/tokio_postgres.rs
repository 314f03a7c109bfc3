//! The classes of tokio-postgres's errors.

use std::error::Error as _;
use std::io;

use super::sqlstate::class_of_sqlstate;
use crate::backend::sql::TokioPostgresError;
use crate::error::{Class, Classify};

impl Classify for tokio_postgres::Error {
    fn classify(&self) -> Class {
        if let Some(code) = self.code() {
            return class_of_sqlstate(code.code());
        }
        // The error's kind is private. What is not about the connection is about a parameter, a column or a row count.
        let is_of_connection = self.is_closed() || self.source().is_some_and(<dyn std::error::Error>::is::<io::Error>);
        if is_of_connection { Class::TRANSIENT } else { Class::PERMANENT }
    }
}

impl Classify for TokioPostgresError {
    fn classify(&self) -> Class {
        match self {
            Self::Query(error) => error.classify(),
            Self::Pool(error) => error.classify(),
            Self::Invalid(_) => Class::PERMANENT,
            Self::Unavailable(_) => Class::TRANSIENT,
        }
    }
}

crate::register_class!(tokio_postgres::Error);
crate::register_class!(deadpool_postgres::PoolError);
crate::register_class!(TokioPostgresError);
