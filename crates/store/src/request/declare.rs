//! The macros that turn the tables of requests and responses into types, so that each is spelled once.

macro_rules! requests {
    ($(
        $(#[$doc:meta])*
        $code:literal $name:ident $(($($argument:ident: $type:ty),*))? -> $shape:ident:
            $subject:ident, $permission:ident, $effect:ident, $cost:ident;
    )*) => {
        /// One call to a store or to one of its tables.
        #[derive(Debug)]
        #[non_exhaustive]
        pub enum Request<'a> {
            $($(#[$doc])* $name $(($($type),*))?,)*
        }

        /// A [`Request`] without its arguments. Its number is part of the network protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum RequestKind {
            $($(#[$doc])* $name = $code,)*
        }

        impl RequestKind {
            /// The kind whose number is `code`.
            #[inline]
            pub fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// What it is about.
            #[inline]
            pub fn subject(self) -> Subject {
                match self { $(Self::$name => Subject::$subject,)* }
            }

            /// The right that it needs.
            #[inline]
            pub fn permission(self) -> Permission {
                match self { $(Self::$name => Permission::$permission,)* }
            }

            /// What it does to its table.
            #[inline]
            pub fn effect(self) -> Effect {
                match self { $(Self::$name => Effect::$effect,)* }
            }

            /// How much work it is.
            #[inline]
            pub fn cost(self) -> Cost {
                match self { $(Self::$name => Cost::$cost,)* }
            }

            /// Which [`Response`] answers it.
            #[inline]
            pub fn response(self) -> ResponseKind {
                match self { $(Self::$name => ResponseKind::$shape,)* }
            }
        }

        impl<'a> Request<'a> {
            /// Its kind.
            #[inline]
            pub fn kind(&self) -> RequestKind {
                match self { $(Self::$name { .. } => RequestKind::$name,)* }
            }

            /// Appends its arguments.
            #[inline]
            pub fn encode(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name $(($($argument),*))? => { $($($argument.put_argument(out);)*)? })*
                }
            }

            /// Reads the arguments that [`encode`](Self::encode) wrote, which must be all of `bytes`.
            pub fn decode(kind: RequestKind, bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let reader = &mut Reader::new(bytes);
                let request = match kind {
                    $(RequestKind::$name => Self::$name $(($(<$type>::take_argument(reader)?),*))?,)*
                };
                reader.finish().map(|()| request)
            }
        }
    };
}

macro_rules! responses {
    (values { $($value:ident($value_type:ty),)* } streams { $($stream:ident($stream_type:ty),)* }) => {
        /// The answer to a [`Request`]. A value is sent in one piece, and a stream as its reader takes it.
        #[derive(Debug)]
        #[expect(missing_docs, reason = "the requests say what each holds")]
        pub enum Response {
            $($value($value_type),)*
            $($stream($stream_type),)*
        }

        /// A [`Response`] without its content.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "they are those of `Response`")]
        pub enum ResponseKind {
            $($value,)*
            $($stream,)*
        }

        impl ResponseKind {
            /// What reads its bytes, if it is a value.
            #[inline]
            pub fn decoder(self) -> Option<fn(&[u8]) -> Result<Response>> {
                match self {
                    $(Self::$value => Some(|bytes| Ok(Response::$value(decode_all(bytes)?))),)*
                    $(Self::$stream)|* => None,
                }
            }
        }

        /// A stream has no bytes of its own.
        impl Encode for Response {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$value(value) => value.put(out),)*
                    $(Self::$stream(_))|* => {}
                }
            }
        }

        $(responses!(@content $value $value_type);)*
        $(responses!(@content $stream $stream_type);)*
    };
    (@content $name:ident $type:ty) => {
        impl From<$type> for Response {
            #[inline]
            fn from(content: $type) -> Self {
                Self::$name(content)
            }
        }

        impl TryFrom<Response> for $type {
            type Error = keyfold_table::Error;

            #[inline]
            fn try_from(response: Response) -> Result<Self> {
                match response {
                    Response::$name(content) => Ok(content),
                    _ => Err(keyfold_table::Error::invalid("the store answered another kind of request")),
                }
            }
        }
    };
}
